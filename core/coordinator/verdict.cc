#include "core/coordinator/verdict.h"

#include <algorithm>
#include <functional>
#include <map>
#include <set>
#include <type_traits>
#include <utility>

#include "core/model/declaration.h"
#include "core/runtime/identity.h"

namespace paceline {
namespace {

using Witness = pb::Mismatch::Witness;
using VerdictKind = Verdict::Kind;

// So many differences that come at about the same age of a trainer are no chance.
constexpr int kMostDoubts = 3;
constexpr uint32_t kMostReplays = 3;

// The opinions that each process or trainer has given.
template <typename Key>
auto OpinionsBy(const pb::Mismatch& mismatch, Key key) {
  std::map<std::decay_t<std::invoke_result_t<Key, const Witness&>>, std::set<int>> opinions;
  for (int i = 0; i < mismatch.opinions_size(); ++i) {
    for (const Witness& each : mismatch.opinions(i).witnesses()) {
      opinions[std::invoke(key, each)].insert(i);
    }
  }
  return opinions;
}

// A witness of the one process without which all would agree. Against a single other process it
// takes more than that: it must disagree with itself.
const Witness* FindSuspect(const pb::Mismatch& mismatch) {
  const auto processes = OpinionsBy(mismatch, &Witness::process);
  std::map<int, size_t> loyal;  // By opinion, the processes that have no other.
  for (const auto& [process, opinions] : processes) {
    if (opinions.size() == 1) ++loyal[*opinions.begin()];
  }
  for (const auto& [majority, count] : loyal) {
    if (count + 1 != processes.size() || (count == 1 && loyal.size() > 1)) continue;
    return &mismatch.opinions(majority == 0 ? 1 : 0).witnesses(0);
  }
  return nullptr;
}

size_t CountUnsteadyTrainers(const pb::Mismatch& mismatch) {
  if (mismatch.kind() != pb::Mismatch::KIND_MICRO_BATCH) return 0;
  return std::ranges::count_if(OpinionsBy(mismatch, &Witness::trainer),
                               [](const auto& entry) { return entry.second.size() > 1; });
}

// No single fault of a machine explains it.
bool IsPlainlyTheScript(const pb::Mismatch& mismatch) {
  if (mismatch.kind() == pb::Mismatch::KIND_REPLICAS) return true;
  if (mismatch.kind() != pb::Mismatch::KIND_MICRO_BATCH) return false;
  const size_t unsteady = CountUnsteadyTrainers(mismatch);
  return unsteady > 1 || mismatch.opinions_size() > 2 ||
         (unsteady == 1 && !mismatch.opinions(0).witnesses(0).proven());
}

bool IsWorker(const Witness& witness) {
  return witness.process().starts_with(RoleName(pb::ROLE_WORKER));
}

bool HasUnconfirmedQuarantine(const pb::Findings& findings) {
  return !std::ranges::all_of(findings.quarantines(), &pb::Quarantine::confirmed);
}

// Returns whether it is one too many.
bool AddDoubt(uint64_t age, pb::Findings& findings) {
  if (age == 0) return false;
  auto& doubts = *findings.mutable_doubts();
  if (doubts.size() == kMostDoubts) doubts.erase(doubts.begin());
  doubts.Add(age);
  return doubts.size() == kMostDoubts && std::ranges::max(doubts) <= 2 * std::ranges::min(doubts);
}

void OpenCase(const pb::Mismatch& mismatch, const Witness* suspect, pb::Findings& findings) {
  pb::Findings::Case opened;
  opened.set_step(std::max(mismatch.step(), findings.open_case().step()));
  opened.set_kind(mismatch.kind());
  if (suspect != nullptr) opened.set_suspect(suspect->process());
  opened.set_proven(suspect == nullptr || suspect->proven());
  if (mismatch.kind() == pb::Mismatch::KIND_REPLAY) {
    opened.set_replays(findings.open_case().replays() + 1);
  }
  *findings.mutable_open_case() = std::move(opened);
}

VerdictKind JudgeReplay(const pb::Mismatch& mismatch, const pb::Findings& findings) {
  const pb::Findings::Case& open = findings.open_case();
  if (mismatch.step() > open.step()) return VerdictKind::kInquire;
  if (open.kind() == pb::Mismatch::KIND_REPLAY) {
    return open.replays() + 1 < kMostReplays ? VerdictKind::kInquire : VerdictKind::kFail;
  }
  // Nothing of a new trainer had counted. So fresh trainers differ from old ones, on any machine.
  return open.proven() ? VerdictKind::kExpected : VerdictKind::kFail;
}

// During an inquiry every trainer is fresh, and every step is checked.
VerdictKind JudgeRecurrence(const Witness* suspect, const pb::Findings::Case& open) {
  const bool is_the_same = suspect != nullptr && IsWorker(*suspect) &&
                           (open.suspect().empty() || open.suspect() == suspect->process());
  return is_the_same ? VerdictKind::kQuarantine : VerdictKind::kFail;
}

VerdictKind JudgeFirstSight(const pb::Mismatch& mismatch, const Witness* suspect,
                            pb::Findings& findings) {
  if (suspect == nullptr && IsPlainlyTheScript(mismatch)) return VerdictKind::kFail;
  const Witness& first = suspect != nullptr ? *suspect : mismatch.opinions(0).witnesses(0);
  if (AddDoubt(first.age(), findings)) return VerdictKind::kFail;
  if (HasUnconfirmedQuarantine(findings)) {
    return mismatch.kind() == pb::Mismatch::KIND_REPLICAS ? VerdictKind::kFail
                                                          : VerdictKind::kInquire;
  }
  // A worker that is slow to start may have missed the whole of its inquiry.
  const bool stands_out = suspect != nullptr && IsWorker(*suspect) &&
                          (suspect->proven() || suspect->process() == findings.last_suspect());
  return stands_out ? VerdictKind::kQuarantine : VerdictKind::kInquire;
}

}  // namespace

Verdict Judge(const pb::Mismatch& mismatch, const pb::Findings& findings) {
  Verdict verdict{.findings = findings};
  const Witness* suspect = mismatch.opinions_size() > 1 ? FindSuspect(mismatch) : nullptr;
  if (suspect != nullptr) verdict.suspect = suspect->process();
  if (mismatch.kind() == pb::Mismatch::KIND_REPLAY) {
    verdict.kind = JudgeReplay(mismatch, findings);
  } else if (HasOtherSamples(mismatch) || HasOtherHyperparameters(mismatch) ||
             !ChangeThatMatters(mismatch).empty()) {
    verdict.kind = VerdictKind::kFail;
  } else if (mismatch.step() <= findings.open_case().step()) {
    verdict.kind = JudgeRecurrence(suspect, findings.open_case());
    verdict.confirmed = true;
  } else {
    verdict.kind = JudgeFirstSight(mismatch, suspect, verdict.findings);
  }

  verdict.is_repeated = verdict.confirmed || verdict.suspect == findings.last_suspect();
  if (mismatch.kind() != pb::Mismatch::KIND_REPLAY)
    verdict.findings.set_last_suspect(verdict.suspect);

  if (verdict.kind == VerdictKind::kFail) {
    verdict.findings.clear_last_suspect();
    verdict.findings.clear_open_case();
    verdict.findings.clear_doubts();
  } else if (verdict.kind != VerdictKind::kExpected) {
    OpenCase(mismatch, suspect, verdict.findings);
  }
  // Its work may have counted, so the replay may well differ from the first time.
  if (verdict.kind == VerdictKind::kQuarantine)
    verdict.findings.mutable_open_case()->set_proven(true);
  return verdict;
}

bool HasOtherHyperparameters(const pb::Mismatch& mismatch) {
  return mismatch.kind() == pb::Mismatch::KIND_MICRO_BATCH &&
         !Difference(mismatch.opinions(0).fingerprint().groups(),
                     mismatch.opinions(1).fingerprint().groups())
              .empty();
}

bool HasUnsteadyTrainer(const pb::Mismatch& mismatch) {
  return CountUnsteadyTrainers(mismatch) > 0;
}

bool HasOtherSamples(const pb::Mismatch& mismatch) {
  std::set<uint64_t> checksums;
  for (const auto& each : mismatch.opinions())
    checksums.insert(each.fingerprint().samples_checksum());
  checksums.erase(0);
  return checksums.size() > 1;
}

std::string ChangeThatMatters(const pb::Mismatch& mismatch) {
  if (mismatch.kind() != pb::Mismatch::KIND_MICRO_BATCH) return "";
  const auto trainers = OpinionsBy(mismatch, &Witness::trainer);
  for (const pb::Mismatch::Opinion& opinion : mismatch.opinions()) {
    const std::string& changed = opinion.fingerprint().changed();
    if (!changed.empty() && trainers.at(opinion.witnesses(0).trainer()).size() > 1) return changed;
  }
  return "";
}

}  // namespace paceline
