#include "operator/upload/ignore_rules.h"

#include <fnmatch.h>

#include <algorithm>
#include <ranges>
#include <utility>

#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace paceline::kube {
namespace {

constexpr const char* kAnySegments = "**";

// A space stays if a backslash escapes it.
std::string WithoutTrailingSpaces(std::string line) {
  size_t end = 0;
  for (size_t i = 0; i < line.size(); ++i) {
    if (line[i] == ' ') continue;
    if (line[i] == '\\') ++i;
    end = std::min(i + 1, line.size());
  }
  line.resize(end);
  return line;
}

// Tracks every place in the path that the pattern so far can end at, so no input takes long.
bool MatchesSegments(std::span<const std::string> pattern, std::span<const std::string> path) {
  std::vector<bool> ends(path.size() + 1);
  ends[0] = true;
  for (const std::string& glob : pattern) {
    std::vector<bool> next(ends.size());
    for (size_t i = 0; i < ends.size(); ++i) {
      next[i] = glob == kAnySegments
                    ? ends[i] || (i > 0 && next[i - 1])
                    : i > 0 && ends[i - 1] && fnmatch(glob.c_str(), path[i - 1].c_str(), 0) == 0;
    }
    ends = std::move(next);
  }
  return ends.back();
}

}  // namespace

void IgnoreRules::Add(std::string_view text, std::span<const std::string> folder) {
  const absl::string_view lines =
      absl::StripPrefix(absl::string_view(text.data(), text.size()), "\xEF\xBB\xBF");
  for (const absl::string_view raw : absl::StrSplit(lines, '\n')) {
    const std::string line = WithoutTrailingSpaces(std::string(absl::StripSuffix(raw, "\r")));
    if (line.starts_with('#')) continue;
    absl::string_view pattern = line;
    Rule rule{.folder = {folder.begin(), folder.end()}};
    rule.negated = absl::ConsumePrefix(&pattern, "!");
    rule.only_folders = absl::ConsumeSuffix(&pattern, "/");
    if (pattern.empty()) continue;
    // A slash ties the pattern to the file's folder.
    if (pattern.find('/') == absl::string_view::npos) rule.segments.emplace_back(kAnySegments);
    for (const absl::string_view glob : absl::StrSplit(absl::StripPrefix(pattern, "/"), '/')) {
      const bool any = glob.size() > 1 && glob.find_first_not_of('*') == absl::string_view::npos;
      rule.segments.emplace_back(any ? kAnySegments : glob);
    }
    // At the end, it stands for what is inside a folder, and not for the folder.
    if (rule.segments.back() == kAnySegments) rule.segments.emplace_back("*");
    rules_.push_back(std::move(rule));
  }
}

bool IgnoreRules::Ignores(std::span<const std::string> path, bool is_folder) const {
  for (const Rule& rule : std::views::reverse(rules_)) {
    const size_t depth = rule.folder.size();
    if ((is_folder || !rule.only_folders) && depth < path.size() &&
        std::ranges::equal(rule.folder, path.first(depth)) &&
        MatchesSegments(rule.segments, path.subspan(depth))) {
      return !rule.negated;
    }
  }
  return false;
}

}  // namespace paceline::kube
