#include "core/spec/s3_url.h"
#include "fuzz/fuzz.h"

namespace paceline {

void Fuzz(std::string_view input) {
  const absl::StatusOr<S3Url> url = ParseS3Url(input);
  if (!url.ok()) return;
  Expect(input.starts_with(url->ToString()), "a URL is read as it is written");
  Expect(url->key.empty() || IsRelativeKey(url->key), "its key stays within the bucket");
}

}  // namespace paceline
