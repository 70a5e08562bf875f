#include "core/commit/checker.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>
#include <utility>

#include "core/membership/chunk_map.h"
#include "core/model/checks.h"
#include "core/model/placement.h"
#include "core/runtime/identity.h"
#include "core/spec/limits.h"

namespace paceline {
namespace {

// Room for rounding, in bfloat16 or by kernels that are not deterministic.
constexpr double kBoundMargin = 2;
// From here on a sum, or its square, may overflow a float.
constexpr double kOverflowingNorm = 1e18;

bool Exceeds(double norm, double bound) {
  return bound < kOverflowingNorm && !(norm <= kBoundMargin * bound);
}

std::vector<const pb::MicroBatchResult*> Counted(const Accumulator& accumulator) {
  std::vector<const pb::MicroBatchResult*> results;
  for (const MicroBatch each : accumulator.Held()) results.push_back(accumulator.result(each));
  return results;
}

}  // namespace

void Checker::FollowPlan(const pb::Plan& plan, Step open_step) {
  const pb::JobSpec& spec = plan.spec();
  is_on_ = HasChecks(spec);
  is_checked_step_ = IsCheckedStep(plan, open_step);
  inexact_ = plan.inexact();
  has_copies_ = plan.group().members_size() > 1 || HasServerCopies(plan);
  setting_.trainers_a_worker = spec.workers().trainers();
  setting_.workers = std::max(spec.workers().replicas() - plan.quarantines_size(), 1);
  setting_.on_gpu = plan.declaration().on_gpu();
}

void Checker::OnTrainer(TrainerId id, bool unproven) {
  if (!unproven) {
    unproven_.erase(id);
    proven_.erase(id);
  } else if (!proven_.contains(id)) {
    unproven_.insert(id);
  }
}

void Checker::Annotate(TrainerId id, pb::Assignment& assignment) const {
  assignment.set_proven(!unproven_.contains(id));
  assignment.set_fingerprint(is_on_ && (is_checked_step_ || !assignment.proven()));
}

bool Checker::Passes(const Scene& scene) {
  if (mismatch_) return false;
  if (!is_on_) return true;
  if (!recomputation_) Begin(scene);
  const auto has_compared = [](const Vote& vote) { return vote.state != nullptr; };
  if (!recomputation_) return !wants_state_ || std::ranges::all_of(scene.votes, has_compared);

  const std::vector<Dispatcher::Standing> roster = scene.dispatcher.Roster();
  if (is_jump_ && !recomputation_->disputed() && recomputation_->IsOver(roster, scene.now)) {
    ExplainJump(scene);
  }
  // Holders that differ would make their trainers differ too.
  if (has_copies_ && (recomputation_->whole() || recomputation_->disputed())) wants_state_ = true;
  if (!recomputation_->IsOver(roster, scene.now) ||
      (wants_state_ && !std::ranges::all_of(scene.votes, has_compared))) {
    return false;
  }
  if (wants_state_) mismatch_ = CompareHolders(scene);
  if (!mismatch_ && recomputation_->disputed()) mismatch_ = DescribeDispute();
  if (mismatch_) mismatch_->set_step(scene.step);
  return !mismatch_;
}

void Checker::Begin(const Scene& scene) {
  const std::vector<const pb::MicroBatchResult*> counted = Counted(scene.accumulator);
  const auto has_fingerprint = [](const auto* each) { return each->outcome().has_fingerprint(); };
  is_jump_ = IsJump(scene.norm, scene.usual_norm);
  unexplained_.reset();
  if (!is_jump_ && std::ranges::none_of(counted, has_fingerprint)) return;
  setting_.patience = scene.dispatcher.patience();
  recomputation_.emplace(setting_, counted, /*all=*/is_jump_, owing_, scene.now);
}

// No sum is longer than its terms together. So this raises no false alarm, and needs no fingerprint
// of the results that counted.
void Checker::ExplainJump(const Scene& scene) {
  is_jump_ = false;
  Recomputation& again = *recomputation_;
  // At the edge of float16's range, inexact kernels may overflow one time and not the next.
  if (scene.accumulator.result(MicroBatch{})->outcome().rescaling() && !again.IsUniform()) return;

  const pb::Ready::Term* culprit = nullptr;
  for (const Vote& vote : scene.votes) {
    for (const pb::Ready::Term& term : vote.ready->terms()) {
      const uint64_t first = term.first_micro_batch();
      const double bound = again.NormBound({first, first + term.micro_batches()});
      if (Exceeds(std::sqrt(term.squares()), bound)) culprit = &term;
    }
  }
  const double sum = again.NormBound({0, kMaxMicroBatches});
  const double mean = sum / again.TotalWeight();
  if (culprit == nullptr && !(sum < kOverflowingNorm && Exceeds(scene.norm, mean))) return;

  unexplained_.emplace().set_kind(pb::Mismatch::KIND_JUMP);
  unexplained_->set_subject(
      fmt::format("its gradient has the norm {:g}, but at most {:g} when it is computed again",
                  scene.norm, mean));
  if (culprit != nullptr) {
    *unexplained_->add_opinions()->add_witnesses() = WitnessOf(culprit->trainer(), /*age=*/0);
  }
  again.Dispute(MicroBatch{culprit != nullptr ? culprit->first_micro_batch() : 0});
}

std::optional<pb::Mismatch> Checker::CompareHolders(const Scene& scene) const {
  using Entry = pb::StateChecksums::Entry;
  const bool compares_own = !inexact_ && recomputation_->IsUniform();
  // By kind and floats, the holders that have each checksum.
  std::map<std::tuple<Entry::Kind, uint64_t, uint64_t>,
           std::map<uint64_t, std::vector<std::string_view>>>
      runs;
  for (const Vote& vote : scene.votes) {
    for (const Entry& entry : vote.state->entries()) {
      if (entry.kind() == Entry::KIND_OWN && !compares_own) continue;
      runs[{entry.kind(), entry.begin(), entry.end()}][entry.checksum()].push_back(vote.name);
    }
  }
  for (const auto& [run, holders] : runs) {
    if (holders.size() == 1) continue;
    pb::Mismatch mismatch;
    mismatch.set_kind(pb::Mismatch::KIND_STATE);
    mismatch.set_subject(std::get<Entry::Kind>(run) == Entry::KIND_HELD
                             ? "the weights or the optimizer's state"
                             : "the weights");
    for (const auto& [checksum, names] : holders) {
      pb::Mismatch::Opinion& opinion = *mismatch.add_opinions();
      for (const std::string_view name : names) {
        pb::Mismatch::Witness& witness = *opinion.add_witnesses();
        witness.set_process(std::string(name));
        witness.set_proven(true);
      }
    }
    return mismatch;
  }
  return std::nullopt;
}

pb::Mismatch Checker::DescribeDispute() const {
  const MicroBatch disputed = *recomputation_->disputed();
  pb::Mismatch mismatch;
  for (const auto& [trainer, fingerprint] : recomputation_->ResultsOf(disputed)) {
    auto& opinions = *mismatch.mutable_opinions();
    const auto same = std::ranges::find_if(opinions, [&, &mine = fingerprint](const auto& each) {
      return Compare(each.fingerprint(), mine, setting_.on_gpu) != Likeness::kDifferent;
    });
    pb::Mismatch::Opinion& opinion = same != opinions.end() ? *same : *opinions.Add();
    if (!opinion.has_fingerprint()) *opinion.mutable_fingerprint() = fingerprint;
    *opinion.add_witnesses() = WitnessOf(trainer, fingerprint.age());
  }
  // If all agree now, it was the result that counted which was wrong.
  if (unexplained_ && mismatch.opinions_size() == 1) {
    const pb::Mismatch::Opinion agreed = mismatch.opinions(0);
    mismatch = *unexplained_;
    *mismatch.add_opinions() = agreed;
  }
  mismatch.set_micro_batch(disputed);
  return mismatch;
}

pb::Mismatch::Witness Checker::WitnessOf(uint32_t trainer, uint64_t age) const {
  pb::Mismatch::Witness witness;
  witness.set_process(ProcessName(pb::ROLE_WORKER, trainer / setting_.trainers_a_worker));
  witness.set_trainer(trainer);
  witness.set_proven(std::ranges::count(unproven_, trainer, &TrainerId::index) == 0);
  witness.set_age(age);
  return witness;
}

std::vector<Recomputation::Order> Checker::Deal(const Dispatcher& dispatcher, Time now) {
  if (mismatch_) return {};
  return recomputation_->Deal(dispatcher.Roster(), now);
}

void Checker::OnRecomputed(const pb::Recomputed& recomputed) {
  if (!recomputation_) return;
  recomputation_->OnResult(recomputed.trainer(), MicroBatch{recomputed.micro_batch()},
                           recomputed.fingerprint());
}

void Checker::OnCommitted(const Accumulator& accumulator, pb::Decision& decision) {
  decision.clear_check();
  wants_state_ = false;
  if (!is_on_) return;
  decision.set_usual_norm(NextUsualNorm(decision.grad_norm(), decision.usual_norm()));
  for (const pb::MicroBatchResult* result : Counted(accumulator)) {
    owing_.insert(result->contribution().trainer());
  }
  if (!recomputation_) return;

  const pb::StepCheck& check = *decision.mutable_check() = recomputation_->Summary();
  if (check.whole()) owing_.clear();
  for (auto next = unproven_.begin(); next != unproven_.end();) {
    const auto trainer = next++;
    if (recomputation_->proven().contains(trainer->index))
      proven_.insert(unproven_.extract(trainer));
  }
  recomputation_.reset();
}

std::string Checker::Awaited() const {
  return mismatch_ ? "the coordinator's verdict on a mismatch" : recomputation_->Awaited();
}

}  // namespace paceline
