#include "core/commit/recomputation.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <iterator>
#include <tuple>
#include <utility>

#include "core/model/checks.h"

namespace paceline {
namespace {

// The verdict on a dispute costs a rollback at least, so its evidence is worth waiting for.
constexpr Duration kTimeForADispute = std::chrono::seconds(5);
// Workers start at about the same time, but the first two may disagree before the rest are there.
constexpr Duration kTimeForAThird = std::chrono::seconds(30);

}  // namespace

Recomputation::Recomputation(Setting setting, std::span<const pb::MicroBatchResult* const> counted,
                             bool all, std::set<uint32_t> owing, Time now)
    : setting_(setting), began_(now), owing_(std::move(owing)) {
  for (const pb::MicroBatchResult* result : counted) {
    const pb::Outcome& outcome = result->outcome();
    const uint32_t author = result->contribution().trainer();
    if (!outcome.fingerprint().changed().empty()) {
      wishes_[author].push_back(static_cast<MicroBatch>(work_.size()));
    }
    Work& work =
        work_.emplace_back(Work{author, outcome.weight(), all || outcome.has_fingerprint()});
    if (outcome.has_fingerprint()) work.results.push_back({author, ForComparison(outcome)});
    whole_ = whole_ && outcome.has_fingerprint();
  }
}

std::vector<Recomputation::Order> Recomputation::Deal(Roster roster, Time now) {
  Queues queues(roster.size());
  const bool is_first = !std::exchange(has_wished_, true);
  if (disputed_) {
    CallWitnesses(roster, now);
  } else {
    DealSeconds(roster, now, queues);
    if (is_first) MakeWishes(roster, queues, now);
  }

  std::vector<Order> orders;
  for (size_t i = 0; i < roster.size(); ++i) {
    const auto wishes = wishes_.find(roster[i].id.index);
    std::vector<MicroBatch> queue = queues[i];
    if (roster[i].idle && wishes != wishes_.end() && now < wishes_expire_) {
      std::ranges::copy_if(wishes->second, std::back_inserter(queue), [&](MicroBatch wish) {
        return std::ranges::count(queues[i], wish) == 0;
      });
    }
    if (!queue.empty()) orders.push_back({roster[i].id, std::move(queue)});
  }
  return orders;
}

// Equal trainers pass their micro-batches round in a ring, which keeps their loads equal.
void Recomputation::DealSeconds(Roster roster, Time now, Queues& queues) {
  if (std::ranges::none_of(roster, &Dispatcher::Standing::idle)) return;
  const bool has_others = WorkerOf(roster.front().id.index) != WorkerOf(roster.back().id.index);
  const bool awaits_others = has_others && now < began_ + setting_.patience;
  for (uint32_t micro_batch = 0; micro_batch < work_.size(); ++micro_batch) {
    Work& work = work_[micro_batch];
    if (!NeedsTrainer(work, roster, now)) continue;
    const auto rank = [&](size_t i) {
      const uint32_t trainer = roster[i].id.index;
      return std::tuple(WorkerOf(trainer) == WorkerOf(work.author), trainer == work.author,
                        queues[i].size(), trainer - work.author);
    };
    std::optional<size_t> best;
    for (size_t i = 0; i < roster.size(); ++i) {
      if (roster[i].idle && (!best || rank(i) < rank(*best))) best = i;
    }
    if (!best || (awaits_others && std::get<0>(rank(*best)))) continue;
    queues[*best].push_back(MicroBatch{micro_batch});
    work.asked.push_back(roster[*best].id.index);
    work.asked_at = now;
  }
}

bool Recomputation::NeedsTrainer(const Work& work, Roster roster, Time now) const {
  if (!work.wanted || work.seconded) return false;
  if (work.asked.empty() || now >= work.asked_at + setting_.patience) return true;
  const auto index = [](const Dispatcher::Standing& each) { return each.id.index; };
  const auto asked = std::ranges::lower_bound(roster, work.asked.back(), {}, index);
  return asked == roster.end() || index(*asked) != work.asked.back() || asked->idle;
}

void Recomputation::MakeWishes(Roster roster, const Queues& queues, Time now) {
  std::set<uint32_t> authors;
  for (const Work& work : work_) authors.insert(work.author);
  Duration slowest{};
  for (size_t i = 0; i < roster.size(); ++i) {
    const uint32_t trainer = roster[i].id.index;
    if (whole_ && queues[i].empty() && !authors.contains(trainer) &&
        (roster[i].idle || owing_.contains(trainer))) {
      WishForAPart(trainer);
    }
    // It may have to finish one before it begins.
    if (const auto wishes = wishes_.find(trainer); wishes != wishes_.end()) {
      slowest = std::max(slowest, roster[i].pace * (std::ssize(wishes->second) + 1));
    }
  }
  wishes_expire_ = now + 2 * (setting_.patience + slowest);
}

void Recomputation::CallWitnesses(Roster roster, Time now) {
  for (const Dispatcher::Standing& trainer : roster) {
    if (!witnesses_.insert(trainer.id).second) continue;
    wishes_[trainer.id.index] = {*disputed_, *disputed_};
    const Duration needed = setting_.patience + 3 * trainer.pace;
    wishes_expire_ = std::max(wishes_expire_, now + 2 * needed + kTimeForADispute);
  }
}

bool Recomputation::AwaitsAThird(Time now) const {
  if (!disputed_ || setting_.workers <= 2 || now >= began_ + kTimeForAThird) return false;
  std::map<uint32_t, const pb::Fingerprint*> firsts;  // By worker.
  std::set<uint64_t> samples;
  for (const auto& [trainer, fingerprint] : ResultsOf(*disputed_)) {
    const pb::Fingerprint& first =
        *firsts.try_emplace(WorkerOf(trainer), &fingerprint).first->second;
    if (Compare(first, fingerprint, setting_.on_gpu) == Likeness::kDifferent) return false;
    samples.insert(fingerprint.samples_checksum());
  }
  return firsts.size() == 2 && samples.size() == 1;
}

void Recomputation::WishForAPart(uint32_t trainer) {
  const auto other = std::ranges::find_if(
      work_, [&](const Work& work) { return WorkerOf(work.author) != WorkerOf(trainer); });
  wishes_[trainer] = {static_cast<MicroBatch>(other == work_.end() ? 0 : other - work_.begin())};
}

void Recomputation::OnResult(uint32_t trainer, MicroBatch micro_batch,
                             const pb::Fingerprint& fingerprint) {
  if (micro_batch >= work_.size()) return;
  if (const auto wishes = wishes_.find(trainer); wishes != wishes_.end()) {
    const auto wish = std::ranges::find(wishes->second, micro_batch);
    if (wish != wishes->second.end()) wishes->second.erase(wish);
    if (wishes->second.empty()) wishes_.erase(wishes);
  }
  Work& work = work_[micro_batch];
  work.seconded = work.seconded || std::ranges::count(work.asked, trainer) > 0;
  work.results.push_back({trainer, fingerprint});
  if (work.results.size() == 1) return;

  const Result& first = work.results.front();
  const Likeness likeness = Compare(first.fingerprint, fingerprint, setting_.on_gpu);
  if (likeness == Likeness::kDifferent) return Dispute(micro_batch);
  if (likeness == Likeness::kRounding) inexact_ = WhyInexact(first.fingerprint, fingerprint);
  proven_.insert({first.trainer, trainer});
  if (setting_.workers == 1 || WorkerOf(first.trainer) != WorkerOf(trainer)) {
    passed_.insert({first.trainer, trainer});
  }
}

void Recomputation::Dispute(MicroBatch micro_batch) {
  if (disputed_) return;
  disputed_ = micro_batch;
  wishes_.clear();
  has_wished_ = false;
}

bool Recomputation::IsOver(Roster roster, Time now) const {
  const auto is_open = [](const Work& work) { return work.wanted && !work.seconded; };
  if (!has_wished_ || AwaitsAThird(now) || (!disputed_ && std::ranges::any_of(work_, is_open)))
    return false;
  return now >= wishes_expire_ || std::ranges::none_of(roster, [&](const auto& trainer) {
           return wishes_.contains(trainer.id.index);
         });
}

Time Recomputation::NextDeal(Time now) const {
  Time next = kNever;
  const auto consider = [&](Time time) { next = time > now ? std::min(next, time) : next; };
  if (!wishes_.empty()) consider(wishes_expire_);
  if (disputed_) consider(began_ + kTimeForAThird);
  for (const Work& work : work_) {
    if (!work.wanted || work.seconded) continue;
    consider((work.asked.empty() ? began_ : work.asked_at) + setting_.patience);
  }
  return next;
}

double Recomputation::NormBound(Range micro_batches) const {
  double bound = 0;
  for (uint64_t i = micro_batches.begin; i < std::min(micro_batches.end, work_.size()); ++i) {
    const Work& work = work_[i];
    if (work.weight > 0)
      bound += work.weight * std::sqrt(work.results.back().fingerprint.squares());
  }
  return bound;
}

double Recomputation::TotalWeight() const {
  double total = 0;
  for (const Work& work : work_) total += work.weight;
  return total;
}

bool Recomputation::IsUniform() const {
  const pb::Fingerprint* last = nullptr;
  for (const Work& work : work_) {
    for (const auto& [trainer, fingerprint] : work.results) {
      if (fingerprint.inexact() || (last && last->platform() != fingerprint.platform()))
        return false;
      last = &fingerprint;
    }
  }
  return true;
}

pb::StepCheck Recomputation::Summary() const {
  pb::StepCheck check;
  check.set_micro_batches(std::ranges::count(work_, true, &Work::seconded));
  check.mutable_passed()->Assign(passed_.begin(), passed_.end());
  check.set_whole(whole_);
  if (!inexact_.empty()) check.set_inexact(inexact_);
  return check;
}

std::string Recomputation::Awaited() const {
  if (disputed_) {
    return fmt::format("every trainer's result for micro-batch {}, on which two disagree",
                       uint32_t{*disputed_});
  }
  for (size_t i = 0; i < work_.size(); ++i) {
    const Work& work = work_[i];
    if (!work.wanted || work.seconded) continue;
    return work.asked.empty()
               ? fmt::format("an idle trainer, to check micro-batch {}", i)
               : fmt::format("the check of micro-batch {} (trainer-{} is computing it)", i,
                             work.asked.back());
  }
  return wishes_.empty() ? "the holders, which are comparing their state"
                         : fmt::format("the check of trainer-{}", wishes_.begin()->first);
}

}  // namespace paceline
