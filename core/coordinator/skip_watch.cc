#include "core/coordinator/skip_watch.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <utility>

#include "core/base/status_macros.h"
#include "core/model/agenda.h"

namespace paceline {
namespace {

using Cause = BadStep::Cause;

constexpr Duration kShortestQuiet = std::chrono::seconds(1);
constexpr Duration kLongestQuiet = std::chrono::minutes(1);

std::string_view UnitOf(const BadStep& step) {
  return step.cause == Cause::kLocal ? "local step" : "step";
}

std::string_view ReasonFor(const BadStep& step) {
  switch (step.cause) {
    case Cause::kGradient:
      return "the gradient is not finite";
    case Cause::kRescaling:
      return "the gradient overflowed under the scaler's loss scale";
    case Cause::kWeightless:
      return "no micro-batch had any weight";
    case Cause::kLoss:
      return "the loss is not finite, though the gradient is";
    case Cause::kLocal:
      break;
  }
  return "a replica's gradient or loss is not finite";
}

// "The first was step 5, where the gradient is not finite"
std::string NameFirst(const BadStep& step) {
  const std::string round =
      step.cause == Cause::kLocal ? fmt::format(", in step {}", uint64_t{step.line}) : "";
  return fmt::format("The first was {} {}{}, where {}", UnitOf(step), step.number, round,
                     ReasonFor(step));
}

// A scaler has found its scale if a good step follows its overflows, and those count for nothing.
absl::Status CheckShare(std::span<const BadStep> all, uint64_t steps) {
  size_t final_streak = all.size();
  while (final_streak > 0 && all[final_streak - 1].number + (all.size() - final_streak) == steps) {
    --final_streak;
  }
  const BadStep* first = nullptr;
  uint64_t excused = 0;
  for (size_t i = 0; i < all.size(); ++i) {
    if (all[i].cause == Cause::kRescaling && i < final_streak) {
      ++excused;
    } else if (first == nullptr) {
      first = &all[i];
    }
  }
  if (first == nullptr || 2 * (all.size() - excused) <= steps - excused) return absl::OkStatus();
  return absl::AbortedError(
      fmt::format("{} of the job's {} {}s were skipped or not finite, so it has not trained as "
                  "asked. {}. Check "
                  "the data, the loss and the learning rate",
                  all.size(), steps, UnitOf(*first), NameFirst(*first)));
}

// "skipped 3 steps from 5 to 9: the gradient is not finite"
std::string Summary(const BadStep& first, const BadStep& last, uint64_t count) {
  const bool skipped = first.cause != Cause::kLoss && first.cause != Cause::kLocal;
  const std::string which = count == 1 ? fmt::format("{} {}", UnitOf(first), first.number)
                                       : fmt::format("{} {}s from {} to {}", count, UnitOf(first),
                                                     first.number, last.number);
  return fmt::format("{} {}: {}", skipped ? "skipped" : "in", which, ReasonFor(first));
}

}  // namespace

absl::Status SkipWatch::Judge(const BadSteps& bad, Step step, const pb::Plan& plan, Step revised) {
  const bool ends = IsFinalStep(plan, step);
  if (step <= start_ && !ends) return absl::OkStatus();
  if (std::exchange(revised_, revised) != revised) streak_ = local_streak_ = {};
  const auto limit = static_cast<uint64_t>(plan.spec().max_skipped_steps());
  RETURN_IF_ERROR(local_streak_.Follow(bad.local_steps(), revised, limit));
  RETURN_IF_ERROR(streak_.Follow(bad.steps(), revised, limit));
  if (!ends) return absl::OkStatus();
  RETURN_IF_ERROR(CheckShare(bad.local_steps(), LastLocalStep(plan)));
  return CheckShare(bad.steps(), step);
}

std::vector<std::string> SkipWatch::TakeNews(const BadSteps& bad, Time now) {
  if (now < quiet_until_) return {};
  struct Group {
    BadStep first;
    BadStep last;
    uint64_t count = 0;
  };
  std::map<Cause, Group> groups;
  const Step since = told_;
  for (const std::span<const BadStep> all : {bad.steps(), bad.local_steps()}) {
    const auto untold = std::ranges::upper_bound(all, since, {}, &BadStep::line);
    for (const BadStep& step : std::span(untold, all.end())) {
      Group& group = groups.try_emplace(step.cause, Group{.first = step}).first->second;
      group.last = step;
      ++group.count;
      told_ = std::max(told_, step.line);
    }
  }
  std::vector<std::string> news;
  news.reserve(groups.size());
  for (const auto& [cause, group] : groups) {
    news.push_back(Summary(group.first, group.last, group.count));
  }
  if (!news.empty() && now != kNever) {
    quiet_for_ = std::clamp(2 * quiet_for_, kShortestQuiet, kLongestQuiet);
    quiet_until_ = now + quiet_for_;
  }
  return news;
}

absl::Status SkipWatch::Streak::Follow(std::span<const BadStep> all, Step revised, uint64_t limit) {
  for (; read_ < all.size() && length_ < limit; ++read_) {
    const BadStep& step = all[read_];
    if (step.line <= revised) continue;
    if (std::exchange(last_, step.number) + 1 != step.number) {
      first_.reset();
      length_ = 0;
    }
    if (step.cause == Cause::kWeightless) continue;
    first_ = first_.value_or(step);
    if (step.cause != Cause::kRescaling) ++length_;
  }
  if (!first_ || length_ < limit) return absl::OkStatus();
  return absl::AbortedError(
      fmt::format("maxSkippedSteps ({}) {}s in a row were not finite. {}. Check the data, the loss "
                  "and the learning rate",
                  limit, UnitOf(*first_), NameFirst(*first_)));
}

}  // namespace paceline
