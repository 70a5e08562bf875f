#include "core/commit/async_leader.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <utility>

#include "core/model/batch_set.h"
#include "core/model/mode.h"

namespace paceline {
namespace {

// When no batch is left, an idle trainer repeats one that is later by this than it would have been.
constexpr Duration kLateness = std::chrono::seconds(1);
constexpr uint32_t kLossesBeforeWarning = 5;
constexpr size_t kMaxStaleWarnings = 16;
constexpr size_t kMaxNamedGrants = 8;

}  // namespace

AsyncLeader::AsyncLeader(Environment& env, Fence fence, const pb::Plan& plan, const Holder& holder)
    : Leader(env, fence, plan, holder),
      spec_(plan.spec()),
      run_length_(spec_.mode() == pb::MODE_EASGD ? spec_.easgd().period() : 1),
      applied_(servers_, decision_.step()) {
  if (spec_.easgd().barrier() && fence.generation == 1) {
    awaited_trainers_ = size_t{1} * spec_.workers().replicas() * spec_.workers().trainers();
  }
  const BatchSet counted(plan.origin());
  next_batch_ = counted.end();
  for (const Range run : counted.missing()) {
    for (uint64_t first = run.begin; first < run.end; first += run_length_) {
      grants_[first].batches = std::min(run_length_, run.end - first);
    }
  }
}

void AsyncLeader::FillReport(pb::Report& report) const {
  Leader::FillReport(report);
  for (const std::string& warning : warnings_) report.add_warnings(warning);
}

void AsyncLeader::OnTrainer(TrainerId id, const pb::Roster::Trainer& entry) {
  Trainer& trainer = trainers_[id];
  trainer.pace = Duration(entry.pace_nanoseconds());
  if (entry.assignment() != trainer.sent) return;
  trainer.busy = entry.left() > 0;
  if (entry.has_pushed()) trainer.pushed = entry.pushed();
}

void AsyncLeader::OnTrainerGone(TrainerId id) {
  if (auto trainer = trainers_.extract(id)) Release(id, trainer.mapped(), Repeat::kLost);
}

void AsyncLeader::OnVote(const pb::Vote& vote) {
  uint64_t& applied = applied_[vote.voter()];
  applied = std::max(applied + 1, vote.step()) - 1;
  for (const pb::Candidate& news : vote.candidates()) {
    Candidate fresh{news.first_batch(), news.weights_step()};
    if (!CouldCount(fresh)) continue;
    Candidate& candidate = candidates_.try_emplace(news.push(), std::move(fresh)).first->second;
    candidate.parts.resize(servers_);
    if (std::exchange(candidate.parts[vote.voter()], news.ready())) continue;
    if (++candidate.holders == servers_) whole_.push_back(news.push());
  }
}

bool AsyncLeader::CouldCount(const pb::TaskError& task_error) const {
  return grants_.contains(task_error.step());
}

bool AsyncLeader::CouldCount(const Candidate& candidate) const {
  return grants_.contains(candidate.first_batch) &&
         !IsTooStale(spec_, candidate.weights_step, decision_.step());
}

uint64_t AsyncLeader::CommittableSteps() {
  if (whole_.empty() || std::ranges::min(applied_) < decision_.step()) return 0;
  const Candidate& candidate = candidates_.at(whole_.front());
  for (size_t i = 0; i < servers_; ++i) voters_[i].ready = candidate.parts[i];
  return grants_.at(candidate.first_batch).batches;
}

void AsyncLeader::OnCommitted() {
  decision_.set_push(whole_.front());
  const uint64_t first = candidates_.at(whole_.front()).first_batch;
  const Grant grant = std::move(grants_.extract(first).mapped());
  for (const TrainerId& id : grant.owners) {
    trainers_.at(id).grant.reset();
    losses_in_a_row_.erase(id.index);
  }
  if (!grant.owners.empty()) patience_ = env_.Now() - grant.given;
  task_errors_.Forget({first, first + 1});
  std::erase_if(candidates_, [&](const auto& entry) { return !CouldCount(entry.second); });
  std::erase_if(whole_, [&](uint64_t push) { return !candidates_.contains(push); });
}

Time AsyncLeader::Deal() {
  if (trainers_.size() < awaited_trainers_) return kNever;
  awaited_trainers_ = 0;
  for (auto& [id, trainer] : trainers_) {
    if (!trainer.grant || !trainer.pushed ||
        !IsTooStale(spec_, *trainer.pushed, decision_.step())) {
      continue;
    }
    grants_.at(*trainer.grant).loser = id.index;
    Release(id, trainer, Repeat::kStale);
    if (++losses_in_a_row_[id.index] == kLossesBeforeWarning &&
        warnings_.size() < kMaxStaleWarnings) {
      warnings_.insert(
          fmt::format("trainer-{}'s pushes keep coming too late, so its work is done again: raise "
                      "async.maxStaleness ({}) or remove it",
                      id.index, spec_.async().max_staleness()));
    }
  }
  Time next = kNever;
  for (auto& [id, trainer] : trainers_) {
    if (trainer.busy || trainer.grant) continue;
    if (const std::optional<uint64_t> first = Choose(id, trainer, next)) Give(id, trainer, *first);
  }
  return next;
}

std::string AsyncLeader::AwaitedWork() const {
  if (awaited_trainers_ > 0) {
    return fmt::format("the barrier, which {} of {} trainers have reached", trainers_.size(),
                       awaited_trainers_);
  }
  if (const auto last = std::ranges::min_element(applied_); *last < decision_.step()) {
    return voters_[last - applied_.begin()].name + ", which has yet to apply the last push";
  }
  for (const auto& [push, candidate] : candidates_) {
    const auto lacking = std::ranges::find_if(candidate.parts, std::logical_not());
    if (lacking == candidate.parts.end()) continue;
    return voters_[lacking - candidate.parts.begin()].name +
           ", which lacks a push that another has";
  }
  if (trainers_.empty()) return "a worker with a running trainer";
  std::vector<std::string> owned;
  for (const auto& [id, trainer] : trainers_) {
    if (!trainer.grant || owned.size() == kMaxNamedGrants) continue;
    owned.push_back(fmt::format("batch {} (trainer-{} {})", *trainer.grant, id.index,
                                trainer.pushed ? "has sent it" : "is computing it"));
  }
  return owned.empty() ? "a trainer that is not busy" : fmt::format("{}", fmt::join(owned, ", "));
}

void AsyncLeader::Release(TrainerId id, Trainer& trainer, Repeat cause) {
  if (!trainer.grant) return;
  std::vector<TrainerId>& owners = grants_.at(*std::exchange(trainer.grant, {})).owners;
  std::erase(owners, id);
  if (owners.empty()) env_.meter().OnRepeat(cause);
}

std::optional<uint64_t> AsyncLeader::Choose(TrainerId id, const Trainer& trainer, Time& next) {
  const bool has_new = next_batch_ <= last_step_;
  for (const auto& [first, grant] : grants_) {
    // A trainer that was too slow for a batch would hold it back again.
    if (grant.owners.empty() && (grant.loser != id.index || !has_new)) return first;
  }
  if (has_new) {
    const uint64_t batches = std::min(run_length_, last_step_ + 1 - next_batch_);
    grants_[next_batch_].batches = batches;
    return std::exchange(next_batch_, next_batch_ + batches);
  }
  for (const auto& [first, grant] : grants_) {
    const Time late = grant.given + trainer.pace * static_cast<int64_t>(grant.batches) + kLateness;
    if (late <= env_.Now()) return first;
    next = std::min(next, late);
  }
  return std::nullopt;
}

void AsyncLeader::Give(TrainerId id, Trainer& trainer, uint64_t first_batch) {
  Grant& grant = grants_.at(first_batch);
  if (!grant.owners.empty()) env_.meter().OnRepeat(Repeat::kLate);
  grant.owners.push_back(id);
  grant.given = env_.Now();
  trainer.busy = true;
  trainer.grant = first_batch;
  trainer.pushed.reset();

  pb::Message message = fence_.Stamp();
  pb::Assignment& assignment = *message.mutable_assignment();
  assignment.set_index(id.index);
  assignment.set_life(id.life);
  assignment.set_number(++trainer.sent);
  assignment.set_step(open_step());
  assignment.add_micro_batches(0);
  assignment.set_first_batch(first_batch);
  assignment.set_batches(grant.batches);
  assignment.set_oldest_open(grants_.begin()->first);
  env_.Send(LinkId{id.worker}, message);
}

}  // namespace paceline
