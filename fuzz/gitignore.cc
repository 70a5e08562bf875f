#include <string>
#include <vector>

#include "absl/strings/str_split.h"
#include "fuzz/fuzz.h"
#include "operator/upload/ignore_rules.h"

namespace paceline {

// The first line is a path, and the rest is the file.
void Fuzz(std::string_view input) {
  const std::string first(input.substr(0, input.find('\n')));
  const std::vector<std::string> path = absl::StrSplit(first, '/', absl::SkipEmpty());
  if (path.empty()) return;
  kube::IgnoreRules rules;
  rules.Add(input.substr(first.size()), {});
  const bool ignored = rules.Ignores(path, /*is_folder=*/true);
  rules.Add("!*", path);
  Expect(rules.Ignores(path, /*is_folder=*/true) == ignored, "a folder's file is not about itself");
  rules.Add("!*", {});
  Expect(!rules.Ignores(path, /*is_folder=*/false), "the last pattern wins");
}

}  // namespace paceline
