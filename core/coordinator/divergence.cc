#include "core/coordinator/divergence.h"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "absl/strings/str_split.h"
#include "core/base/utf8.h"

namespace paceline {
namespace {

std::set<std::string> DifferingParts(const pb::Checksums& a, const pb::Checksums& b) {
  const std::set<std::string> in_a = absl::StrSplit(a.lines(), '\n', absl::SkipEmpty());
  const std::set<std::string> in_b = absl::StrSplit(b.lines(), '\n', absl::SkipEmpty());
  std::vector<std::string> lines;
  std::ranges::set_symmetric_difference(in_a, in_b, std::back_inserter(lines));
  std::set<std::string> names;
  for (const std::string& line : lines) names.insert(ValidUtf8(line.substr(line.find(' ') + 1)));
  return names;
}

}  // namespace

std::string FindDivergence(std::span<const pb::Checksums* const> all) {
  std::map<std::pair<uint64_t, bool>, const pb::Checksums*> firsts;
  for (const pb::Checksums* each : all) {
    const pb::Checksums& first =
        *firsts.try_emplace({each->step(), each->at_loop_end()}, each).first->second;
    if (first.lines() == each->lines()) continue;
    return fmt::format(
        "after step {}, trainers {} and {} differ in {}. What the script does between two passes "
        "must be the same in every trainer. It may not depend on the time, on job.is_chief, on a "
        "generator that is not seeded, or on what the inner loop has left in variables: use "
        "step.logged and job.collect() for that",
        each->step(), first.trainer(), each->trainer(),
        fmt::join(DifferingParts(first, *each), ", "));
  }
  return "";
}

}  // namespace paceline
