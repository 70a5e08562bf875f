#include "core/reduce/async_reducer.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <iterator>
#include <limits>
#include <utility>

#include "core/commit/decision.h"
#include "core/model/mode.h"
#include "core/model/nonfinite.h"

namespace paceline {
namespace {

constexpr Step kAnyBatch{std::numeric_limits<uint64_t>::max()};

Range BatchesOf(const pb::Push& push) { return {push.step(), push.step() + push.batches()}; }
uint64_t WeightsStepOf(const pb::Push& push) {
  return push.results(0).contribution().weights_step();
}
// It still makes its batches count.
bool ChangesNothing(const pb::Push& push) { return push.results(0).outcome().weight() == 0; }

pb::Ready Weightless() {
  pb::Ready ready;
  ready.set_finite(true);
  ready.set_weightless(true);
  return ready;
}

}  // namespace

AsyncReducer::AsyncReducer(Environment& env, const pb::JobSpec& spec, Holder& holder,
                           uint32_t voter)
    : spec_(spec),
      holder_(holder),
      shard_(holder.shard()),
      voter_(voter),
      inbox_(env, shard_.declaration(), shard_.range()),
      decision_(holder.decision()) {
  inbox_.Expect(Step{1}, kAnyBatch);
}

Slice AsyncReducer::Place(LinkId link, const pb::Message& message, size_t bytes) {
  if (message.has_push() && !CouldCount(message.push())) return {};
  return inbox_.Place(link, message, bytes);
}

void AsyncReducer::OnMessage(LinkId link, const pb::Message& message, Slice payload) {
  if (!inbox_.Receive(link, message, std::move(payload))) faulty_.push_back(link);
}

void AsyncReducer::OnDecision(const pb::Decision& decision) {
  if (Supersedes(decision, decision_)) decision_ = decision;
  PassOnDecision();
}

void AsyncReducer::Advance() {
  if (applying_ && shard_.step() == decision_.step()) ForgetWhatCannotCount();
  PassOnDecision();
  std::ranges::move(inbox_.Take(kAnyBatch), std::back_inserter(unreduced_));
  for (; !applying_ && FinishReducing() && !unreduced_.empty(); unreduced_.pop_front()) {
    auto& [link, gradient] = unreduced_.front();
    if (!CouldCount(gradient.push)) continue;
    if (ChangesNothing(gradient.push)) {
      const uint64_t id = gradient.push.id();
      entries_[id] = {std::move(gradient), Weightless()};
    } else if (Load(gradient)) {
      reducing_ = std::move(gradient);
    } else {
      faulty_.push_back(link);
    }
  }
}

std::optional<pb::Vote> AsyncReducer::Vote(LinkId leader) {
  const bool from_scratch = std::exchange(told_, leader) != leader;
  pb::Vote vote;
  vote.set_voter(voter_);
  vote.set_step(Next(shard_.step()));
  for (auto& [id, entry] : entries_) {
    if (std::exchange(entry.announced, true) && !from_scratch) continue;
    pb::Candidate& candidate = *vote.add_candidates();
    candidate.set_push(id);
    candidate.set_first_batch(entry.gradient.push.step());
    candidate.set_weights_step(WeightsStepOf(entry.gradient.push));
    *candidate.mutable_ready() = entry.ready;
  }
  const bool moved = std::exchange(told_step_, shard_.step()) != shard_.step();
  return from_scratch || moved || !vote.candidates().empty() ? std::optional(std::move(vote))
                                                             : std::nullopt;
}

void AsyncReducer::PassOnDecision() {
  if (decision_.step() > holder_.decision().step()) {
    const auto entry = entries_.find(decision_.push());
    if (entry == entries_.end() || !FinishReducing()) return;
    const pb::Push& push = entry->second.gradient.push;
    if (!std::exchange(applying_, true) && !decision_.skip()) Load(entry->second.gradient);
    // Only rows are kept from a measure, and other pushes have been measured since.
    const bool sums_rows = !decision_.skip() && !shard_.tables().empty();
    if (sums_rows && shard_.Reduce({}, /*counts_rows=*/true) == nullptr) return;

    // A trainer reads right after its push. Were that to replace values which it never saw, each
    // would only ever read its own. In easgd, the trainer has taken the mean already.
    const bool overtaken = spec_.mode() == pb::MODE_ASYNC && WeightsStepOf(push) < shard_.step();
    holder_.Prepare({.batches = BatchesOf(push), .overtaken = overtaken},
                    std::bind_front(&AsyncReducer::Record, this, std::cref(push)));
  }
  holder_.RecordDecision(decision_);
}

void AsyncReducer::ForgetWhatCannotCount() {
  applying_ = false;
  std::erase_if(entries_, [&](const auto& entry) {
    return !shard_.batches().Lacks(BatchesOf(entry.second.gradient.push)) ||
           IsTooStale(spec_, WeightsStepOf(entry.second.gradient.push), shard_.step());
  });
  inbox_.Expect(Step{shard_.batches().oldest_open()}, kAnyBatch);
}

bool AsyncReducer::CouldCount(const pb::Push& push) const {
  return push.results_size() == 1 && push.step() > 0 && BatchesOf(push).end > push.step() &&
         !entries_.contains(push.id()) && shard_.batches().Lacks(BatchesOf(push)) &&
         !IsTooStale(spec_, WeightsStepOf(push), shard_.step());
}

bool AsyncReducer::Load(const Gradient& gradient) {
  return gradient.push.micro_batches() == 1 && Covered(gradient.push).begin == 0 &&
         shard_.accumulator().Keep(gradient).ok();
}

bool AsyncReducer::FinishReducing() {
  if (!reducing_) return true;
  const pb::Ready* ready = shard_.Reduce({}, /*counts_rows=*/true);
  if (ready == nullptr) return false;
  const uint64_t id = reducing_->push.id();
  entries_[id] = {*std::exchange(reducing_, std::nullopt), *ready};
  shard_.AccumulateOnly(shard_.range());
  return true;
}

void AsyncReducer::Record(const pb::Push& push, const pb::Decision& decision,
                          Backlog& ledger) const {
  for (int i = 0; std::cmp_less(i, push.batches()); ++i) {
    pb::StepRecord record = i < push.records_size() ? push.records(i) : pb::StepRecord();
    record.set_step(shard_.step() + 1 + i);
    record.set_time(decision.time());
    const bool finite = std::isfinite(decision.grad_norm());
    if (!shard_.declaration().has_outer() || !finite) record.set_grad_norm(decision.grad_norm());
    if (!finite) record.set_skipped(true);
    AddNonFinite(push.results(0).outcome(), record);
    pb::Contribution& contribution = *record.add_contributions() = push.results(0).contribution();
    contribution.set_batch(push.step() + i);
    contribution.set_staleness(shard_.step() - WeightsStepOf(push));
    ledger.Add(std::move(record));
  }
}

}  // namespace paceline
