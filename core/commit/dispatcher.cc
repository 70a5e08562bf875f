#include "core/commit/dispatcher.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <functional>
#include <queue>
#include <utility>

#include "core/base/median.h"

namespace paceline {
namespace {

// A difference below this is the scheduler's noise, and acting on it would only move work about.
constexpr Duration kPaceNoise = std::chrono::milliseconds(5);
constexpr size_t kMaxNamedMicroBatches = 8;

}  // namespace

void Dispatcher::Open(uint32_t micro_batches, Time now) {
  if (first_deal_ != kNever) timer_.Add(now - first_deal_);
  first_deal_ = kNever;
  settled_until_ = {};
  work_.assign(micro_batches, {});
  for (auto& [id, trainer] : trainers_) trainer.queue.clear();
  FindUsualPace();
}

void Dispatcher::Reopen(Time now) {
  first_deal_ = kNever;
  Open(work_.size(), now);
}

void Dispatcher::Update(TrainerId id, Progress progress, Time now) {
  Trainer& trainer = trainers_.try_emplace(id, Trainer{.id = id}).first->second;
  trainer.pace = progress.pace;
  if (progress.assignment != trainer.sent) return;
  trainer.acknowledged = progress.assignment;
  if (progress.left < trainer.left) trainer.since = now;
  trainer.left = progress.left;
  if (trainer.left > 1) settled_until_ = {};
}

void Dispatcher::Remove(TrainerId id) {
  trainers_.erase(id);
  settled_until_ = {};
  for (Work& work : work_) work.orphaned |= std::erase(work.owners, id) > 0;
}

void Dispatcher::OnArrived(MicroBatch micro_batch) { work_[micro_batch].arrived = true; }

std::vector<Dispatcher::Assignment> Dispatcher::Deal(Time now) {
  if (now < settled_until_) return {};
  std::vector<Trainer*> idle;
  for (auto& [id, trainer] : trainers_) {
    if (!trainer.idle()) continue;
    trainer.queue.clear();
    idle.push_back(&trainer);
  }
  if (idle.empty() || work_.empty()) return {};

  DealUnowned(idle, now);
  if (first_deal_ == kNever) {
    first_deal_ = now;
    DealBackups(idle, now);
  }
  DealLate(idle, now);
  // One thief a deal bounds the search; its own messages bring the next deal.
  const auto thief = std::ranges::min_element(idle, {}, [&](const Trainer* trainer) {
    return std::pair(!trainer->queue.empty(), PaceOf(*trainer));
  });
  if ((*thief)->queue.empty()) Steal(**thief, now);

  std::vector<Assignment> assignments;
  for (auto& [id, trainer] : trainers_) {
    if (std::exchange(trainer.changed, false)) {
      assignments.push_back({id, ++trainer.sent, trainer.queue});
    }
  }
  settled_until_ = SettledUntil();
  return assignments;
}

Dispatcher::Assignment Dispatcher::Assign(TrainerId id, std::vector<MicroBatch> micro_batches,
                                          Time now) {
  Trainer& trainer = trainers_.at(id);
  trainer.queue.clear();
  trainer.left = micro_batches.size();
  trainer.since = now;
  return {id, ++trainer.sent, std::move(micro_batches)};
}

std::vector<Dispatcher::Standing> Dispatcher::Roster() const {
  std::vector<Standing> roster;
  roster.reserve(trainers_.size());
  for (const auto& [id, trainer] : trainers_) roster.push_back({id, trainer.idle(), trainer.pace});
  return roster;
}

// After a deal, every missing micro-batch has an owner.
Time Dispatcher::SettledUntil() const {
  const auto may_be_robbed = [](const auto& entry) { return entry.second.left > 1; };
  if (std::ranges::any_of(trainers_, may_be_robbed)) return {};
  Time until = kNever;
  for (const Work& work : work_) {
    if (!work.arrived) until = std::min(until, work.assigned + patience());
  }
  return until;
}

// Each share is dealt as runs whose lengths are powers of two, the longest of all shares first. So
// each run is a subtree of the sum, and takes the memory of one gradient once it is computed. Equal
// trainers get the same micro-batches at every step, and their buffers and caches stay warm.
void Dispatcher::DealUnowned(Trainers idle, Time now) {
  std::vector<MicroBatch> unowned;
  for (uint32_t i = 0; i < work_.size(); ++i) {
    if (!work_[i].arrived && work_[i].owners.empty()) unowned.push_back(MicroBatch{i});
  }
  if (unowned.empty()) return;

  using Bid = std::pair<Duration, size_t>;  // When a trainer would finish one more.
  std::priority_queue<Bid, std::vector<Bid>, std::greater<>> bids;
  for (size_t i = 0; i < idle.size(); ++i) bids.emplace(PaceOf(*idle[i]), i);
  std::vector<size_t> shares(idle.size());
  for (size_t dealt = 0; dealt < unowned.size(); ++dealt) {
    const auto [finish, i] = bids.top();
    bids.pop();
    bids.emplace(finish + PaceOf(*idle[i]), i);
    ++shares[i];
  }
  auto next = unowned.begin();
  for (size_t run = std::bit_floor(std::ranges::max(shares)); run > 0; run /= 2) {
    for (size_t i = 0; i < idle.size(); ++i) {
      for (size_t left = shares[i] & run; left > 0; --left, ++next) {
        Give(*idle[i], *next, now);
        if (work_[*next].orphaned) repeats_.push_back(Repeat::kLost);
      }
    }
  }
}

// A trainer too slow to get a share is among the backups, which is how its recovery is noticed.
void Dispatcher::DealBackups(Trainers idle, Time now) {
  std::vector<Trainer*> working;
  std::vector<Trainer*> spare;
  for (Trainer* trainer : idle) (trainer->queue.empty() ? spare : working).push_back(trainer);
  std::ranges::sort(working, {}, [&](const Trainer* trainer) {
    return std::pair(-PaceOf(*trainer) * trainer->left, trainer->id);
  });
  for (size_t i = 0; i < std::min(spare.size(), working.size()); ++i) {
    Give(*spare[i], working[i]->queue.back(), now);
    repeats_.push_back(Repeat::kBackup);
  }
}

void Dispatcher::DealLate(Trainers idle, Time now) {
  for (uint32_t i = 0; i < work_.size(); ++i) {
    const Work& work = work_[i];
    if (work.arrived || now < work.assigned + patience()) continue;
    Trainer* soonest = nullptr;
    const auto finish = [&](const Trainer* trainer) {
      return PaceOf(*trainer) * (trainer->left + 1);
    };
    for (Trainer* trainer : idle) {
      // An idle owner has computed it already, so it is the way from there that is slow.
      if (std::ranges::count(work.owners, trainer->id) > 0) continue;
      if (soonest == nullptr || finish(trainer) < finish(soonest)) soonest = trainer;
    }
    if (soonest == nullptr) continue;
    Give(*soonest, MicroBatch{i}, now);
    repeats_.push_back(Repeat::kLate);
  }
}

void Dispatcher::Steal(Trainer& thief, Time now) {
  const auto finish = [&](const Trainer& trainer) {
    return trainer.since + PaceOf(trainer) * trainer.left;
  };
  const auto has_unstarted = [](const Trainer& trainer) {
    return trainer.left > 1 && trainer.left <= trainer.queue.size();
  };
  Trainer* victim = nullptr;
  for (auto& [id, trainer] : trainers_) {
    if (has_unstarted(trainer) && (victim == nullptr || finish(trainer) > finish(*victim))) {
      victim = &trainer;
    }
  }
  // Half a micro-batch of margin keeps a thief from racing its victim for the same one.
  const Duration pace = PaceOf(thief);
  while (victim != nullptr && has_unstarted(*victim) &&
         now + pace * (thief.left + 1) + pace / 2 < finish(*victim)) {
    const MicroBatch micro_batch = victim->queue.back();
    victim->queue.pop_back();
    --victim->left;
    victim->changed = true;
    std::erase(work_[micro_batch].owners, victim->id);
    if (!work_[micro_batch].arrived) Give(thief, micro_batch, now);
  }
}

void Dispatcher::Give(Trainer& trainer, MicroBatch micro_batch, Time now) {
  if (trainer.left++ == 0) trainer.since = now;
  trainer.queue.push_back(micro_batch);
  trainer.changed = true;
  work_[micro_batch].owners.push_back(trainer.id);
  work_[micro_batch].assigned = now;
}

void Dispatcher::FindUsualPace() {
  std::vector<Duration> paces;
  for (const auto& [id, trainer] : trainers_) {
    if (trainer.pace > Duration()) paces.push_back(trainer.pace);
  }
  usual_pace_ = LowerMedian(std::move(paces));
}

// Trainers that are not clearly slow or fast count as equal.
Duration Dispatcher::PaceOf(const Trainer& trainer) const {
  const auto [faster, slower] = std::minmax(trainer.pace, usual_pace_);
  const bool differs = faster > Duration() && slower > faster * 3 / 2 + kPaceNoise;
  return std::max(differs ? trainer.pace : usual_pace_, Duration(1));
}

Time Dispatcher::NextDeal(Time now) const {
  if (now < settled_until_) return settled_until_;
  Time next = kNever;
  for (const Work& work : work_) {
    const Time late = work.assigned + patience();
    if (!work.arrived && !work.owners.empty() && late > now) next = std::min(next, late);
  }
  return next;
}

std::string Dispatcher::Awaited() const {
  if (trainers_.empty()) return "a worker with a running trainer";
  std::vector<std::string> missing;
  for (uint32_t i = 0; i < work_.size(); ++i) {
    if (work_[i].arrived) continue;
    if (missing.size() == kMaxNamedMicroBatches) {
      missing.emplace_back("and more");
      break;
    }
    std::vector<std::string> owners;
    for (const TrainerId& id : work_[i].owners) {
      owners.push_back(fmt::format("trainer-{} {}", id.index,
                                   trainers_.at(id).idle() ? "has sent it" : "is computing it"));
    }
    if (owners.empty()) owners.emplace_back("every trainer is busy");
    missing.push_back(fmt::format("micro-batch {} ({})", i, fmt::join(owners, ", ")));
  }
  return fmt::format("{}", fmt::join(missing, ", "));
}

}  // namespace paceline
