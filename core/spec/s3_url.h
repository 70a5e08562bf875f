// s3://bucket/key, the name of an object or of a prefix.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace paceline {

struct S3Url {
  std::string bucket;
  std::string key;  // As it is, and not percent-encoded. It has no slash at either end.

  [[nodiscard]] std::string ToString() const {
    return "s3://" + bucket + (key.empty() ? "" : "/" + key);
  }
};

inline bool IsS3Url(std::string_view text) { return text.starts_with("s3://"); }

// Whether it is names between single slashes, none of which leads elsewhere in a folder.
bool IsRelativeKey(std::string_view key);

// Slashes at the end are ignored. No error quotes `text`, since that may hold a password.
absl::StatusOr<S3Url> ParseS3Url(std::string_view text);

}  // namespace paceline
