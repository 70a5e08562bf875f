// The keys that requests are signed with. They come from the first of these that is there:
//
//   AWS_ACCESS_KEY_ID, a web identity, the profile in the shared files, a container's endpoint
//
// Only an endpoint that the environment names is ever asked, so never an instance's metadata
// service. No error quotes a key or a token. Any thread may call it.
#pragma once

#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "io/s3/curl.h"
#include "io/s3/settings.h"

namespace paceline::s3 {

struct Credentials {
  std::string key_id;  // Empty if there are none, which will do for a public bucket.
  std::string secret;
  std::string token;
  absl::Time expiry = absl::InfiniteFuture();
};

class CredentialSource {
 public:
  CredentialSource(Curl& curl, Settings settings) : curl_(curl), settings_(std::move(settings)) {}

  // Renews them before they expire. `like` has the limits for any request that this takes.
  absl::StatusOr<Credentials> Get(const Curl::Request& like);
  // The store has refused them, so they are looked for again.
  void Forget();

 private:
  absl::StatusOr<Credentials> Find(const Curl::Request& like);
  absl::StatusOr<Credentials> FromWebIdentity(Curl::Request request);
  absl::StatusOr<Credentials> FromContainer(Curl::Request request);

  Curl& curl_;
  Settings settings_;
  std::mutex mutex_;
  std::optional<Credentials> known_;
  absl::Time renewal_;
};

}  // namespace paceline::s3
