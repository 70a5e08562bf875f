// Where the store is, and who the user is there: the AWS_* variables, and the shared files.
#pragma once

#include <map>
#include <string>

#include "absl/status/statusor.h"

namespace paceline::s3 {

// Empty if it is not set.
std::string Variable(const char* name);

// The user's profile in the shared files `config` and `credentials`.
struct Profile {
  // A missing file is as good as an empty one, unless AWS_PROFILE names a profile.
  static absl::StatusOr<Profile> Read();

  // Empty if it is not set.
  [[nodiscard]] std::string operator[](const std::string& key) const;

  std::string name;
  std::map<std::string, std::string> values;
};

struct Settings {
  static absl::StatusOr<Settings> Read();

  std::string region;
  // Each without a slash at its end, and empty for AWS's own.
  std::string endpoint;
  std::string sts_endpoint;
};

// AWS's own host for a service, such as s3.eu-west-1.amazonaws.com.
std::string AwsHost(const std::string& service, const std::string& region);
// Whether it could be a region's name, and so may become part of a host's.
bool IsRegion(const std::string& text);

}  // namespace paceline::s3
