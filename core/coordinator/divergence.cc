#include "core/coordinator/divergence.h"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <map>
#include <set>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_split.h"
#include "core/base/utf8.h"
#include "core/runtime/identity.h"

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

std::optional<std::pair<const pb::Checksums*, const pb::Checksums*>> FirstThatDiffer(
    std::span<const pb::Checksums* const> all) {
  std::map<std::pair<uint64_t, bool>, const pb::Checksums*> firsts;
  for (const pb::Checksums* each : all) {
    const pb::Checksums& first =
        *firsts.try_emplace({each->step(), each->at_loop_end()}, each).first->second;
    if (first.lines() != each->lines()) return std::pair(&first, each);
  }
  return std::nullopt;
}

}  // namespace

std::string FindDivergence(std::span<const pb::Checksums* const> all) {
  const auto pair = FirstThatDiffer(all);
  if (!pair) return "";
  const auto [first, second] = *pair;
  return fmt::format(
      "after step {}, trainers {} and {} differ in {}. What the script does between two passes "
      "must be the same in every trainer. It may not depend on the time, on job.is_chief, on a "
      "generator that is not seeded, or on what the inner loop has left in variables: use "
      "step.logged and job.collect() for that",
      second->step(), first->trainer(), second->trainer(),
      fmt::join(DifferingParts(*first, *second), ", "));
}

std::optional<pb::Mismatch> AsMismatch(std::span<const pb::Checksums* const> all,
                                       uint32_t trainers_a_worker, bool proven) {
  const auto pair = FirstThatDiffer(all);
  if (!pair) return std::nullopt;
  const pb::Checksums& first = *pair->first;
  pb::Mismatch mismatch;
  mismatch.set_kind(pb::Mismatch::KIND_REPLICAS);
  mismatch.set_step(first.step());
  mismatch.set_subject(fmt::format("{}", fmt::join(DifferingParts(first, *pair->second), ", ")));
  std::map<std::string_view, pb::Mismatch::Opinion*> opinions;
  for (const pb::Checksums* each : all) {
    if (each->step() != first.step() || each->at_loop_end() != first.at_loop_end()) continue;
    pb::Mismatch::Opinion*& opinion = opinions[each->lines()];
    if (opinion == nullptr) opinion = mismatch.add_opinions();
    pb::Mismatch::Witness& witness = *opinion->add_witnesses();
    witness.set_process(ProcessName(pb::ROLE_WORKER, each->trainer() / trainers_a_worker));
    witness.set_trainer(each->trainer());
    witness.set_proven(proven);
  }
  return mismatch;
}

}  // namespace paceline
