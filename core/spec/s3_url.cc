#include "core/spec/s3_url.h"

#include <algorithm>
#include <ranges>

#include "absl/strings/ascii.h"

namespace paceline {

bool IsRelativeKey(std::string_view key) {
  const auto is_a_name = [](const auto& part) {
    const std::string_view name(part.begin(), part.end());
    return !name.empty() && name != "." && name != "..";
  };
  return !key.empty() && std::ranges::none_of(key, absl::ascii_iscntrl) &&
         std::ranges::all_of(std::views::split(key, '/'), is_a_name);
}

absl::StatusOr<S3Url> ParseS3Url(std::string_view text) {
  if (!IsS3Url(text)) {
    return absl::InvalidArgumentError(
        "expected s3://bucket/prefix. The address of a store other than AWS's goes in "
        "AWS_ENDPOINT_URL");
  }
  text.remove_prefix(std::string_view("s3://").size());
  text = text.substr(0, text.find_last_not_of('/') + 1);
  const std::string_view bucket = text.substr(0, text.find('/'));
  const std::string_view key = text.substr(std::min(bucket.size() + 1, text.size()));

  const auto may_be_in_a_name = [](char c) {
    return absl::ascii_islower(c) || absl::ascii_isdigit(c) || c == '-' || c == '.' || c == '_';
  };
  if (bucket.size() < 3 || bucket.size() > 63 || !absl::ascii_isalnum(bucket[0]) ||
      !std::ranges::all_of(bucket, may_be_in_a_name)) {
    return absl::InvalidArgumentError(
        "after s3:// comes a bucket's name, of 3 to 63 lower-case letters, digits, '-' and '.'. "
        "Credentials and the store's address go in the AWS_* variables");
  }
  if (!key.empty() && (!IsRelativeKey(key) || key.find('?') != std::string_view::npos)) {
    return absl::InvalidArgumentError(
        "an s3:// URL may have no query and no control character, and no name that is empty, '.' "
        "or '..'");
  }
  return S3Url{std::string(bucket), std::string(key)};
}

}  // namespace paceline
