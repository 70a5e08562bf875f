#include "io/s3/run_keys.h"

#include <fmt/core.h>

#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "core/base/status_macros.h"

namespace paceline::s3 {
namespace {

constexpr const char* kFolder = "objects/";

}  // namespace

std::string RunKey::ToString() const {
  return fmt::format("{}{}-{:016x}-{}", kFolder, term, writer, number);
}

absl::Status DeleteRuns(const Bucket& bucket, const std::function<bool(const RunKey&)>& is_chosen) {
  ASSIGN_OR_RETURN(Bucket::Listing listing, bucket.List(kFolder, /*one_level=*/false));
  std::erase_if(listing.keys, [&](const std::string& key) {
    const std::vector<std::string> words = absl::StrSplit(key, absl::ByAnyChar("/-."));
    RunKey run;
    const bool is_a_page = words.size() == 5 && absl::SimpleAtoi(words[1], &run.term) &&
                           absl::SimpleHexAtoi(words[2], &run.writer) &&
                           absl::SimpleAtoi(words[3], &run.number) &&
                           key.starts_with(run.ToString() + ".");
    return !is_a_page || !is_chosen(run);
  });
  return bucket.Delete(listing.keys);
}

}  // namespace paceline::s3
