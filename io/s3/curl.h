// Blocking HTTP exchanges through libcurl, which also signs them for AWS. Any number of threads may
// share one, and its connections. It follows no redirect.
#pragma once

#include <map>
#include <mutex>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/base/types.h"

namespace paceline::s3 {

class Curl {
 public:
  // For Signature Version 4.
  struct Signer {
    std::string region;
    std::string key_id;  // Empty for a request that is not signed.
    std::string secret;
  };

  struct Request {
    std::string method = "GET";
    std::string url;                   // Encoded, and with its query in order.
    std::vector<std::string> headers;  // Each as "Name: value".
    std::string_view body;
    Signer signer;
    bool uses_proxy = true;  // The one that the environment names.
    // The exchange is given up once no byte has moved for so long.
    Duration stall{};
    std::stop_token stop;
  };

  struct Reply {
    long status = 0;
    std::map<std::string, std::string> headers;  // By their names in lower case.
    std::string body;
  };

  Curl();
  Curl(const Curl&) = delete;
  Curl& operator=(const Curl&) = delete;
  ~Curl();

  // Any whole reply is a success, whatever its status. The bytes that move count as work.
  absl::StatusOr<Reply> Send(const Request& request);

 private:
  std::mutex mutex_;
  std::vector<void*> idle_;  // libcurl's handles, each with its connections.
};

}  // namespace paceline::s3
