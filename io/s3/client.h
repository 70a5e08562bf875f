// Signed requests to one bucket, tried again as S3's documentation asks. Any thread may call it.
#pragma once

#include <map>
#include <mutex>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "io/s3/credentials.h"
#include "io/s3/curl.h"
#include "io/s3/settings.h"

namespace paceline::s3 {

class Client {
 public:
  struct Call {
    std::string method = "GET";
    std::string key;  // Empty for the bucket itself.
    std::map<std::string, std::string> query;
    std::vector<std::string> headers;
    std::string_view body;
  };

  Client(std::string bucket, Settings settings, std::stop_token stop);

  // Returns a success. The errors are those of Bucket, with FailedPrecondition for a condition that
  // does not hold and OutOfRange for bytes that the object lacks. For `patience` see there too.
  absl::StatusOr<Curl::Reply> Send(const Call& call, Duration patience);

 private:
  absl::StatusOr<Curl::Reply> Attempt(const Call& call, Duration stall);
  [[nodiscard]] std::string UrlOf(const Call& call, const std::string& region) const;

  std::string bucket_;
  std::string endpoint_;
  std::stop_token stop_;
  std::mutex mutex_;
  std::string region_;  // Guarded by mutex_. The store may correct it.
  Curl curl_;
  CredentialSource credentials_;
};

}  // namespace paceline::s3
