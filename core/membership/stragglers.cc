#include "core/membership/stragglers.h"

#include <fmt/core.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "core/base/median.h"
#include "core/telemetry/events.h"

namespace paceline {
namespace {

constexpr Duration kReviewInterval = std::chrono::milliseconds(200);
constexpr size_t kMaxNamedStragglers = 64;

// A trainer is slow once it has been past both of these for a few heartbeats.
constexpr double kSlowFactor = 1.5;
constexpr double kSlowMarginSeconds = 0.005;
constexpr Duration kSlowFor = std::chrono::milliseconds(2500);
constexpr double kStuckFactor = 10;
constexpr double kStuckSeconds = 3;

std::string Brief(double seconds) {
  return seconds < 1 ? fmt::format("{:.3g} ms", seconds * 1e3) : fmt::format("{:.1f} s", seconds);
}

double UsualPace(Members& members) {
  std::vector<double> paces;
  members.ForEachConnected([&](const Member& member) {
    for (const pb::Vitals::Trainer& trainer : member.report.vitals().trainers()) {
      if (trainer.pace_seconds() > 0) paces.push_back(trainer.pace_seconds());
    }
  });
  return LowerMedian(std::move(paces));
}

pb::Straggler Named(const Member& member, pb::Straggler::Cause cause, std::string_view what) {
  pb::Straggler straggler;
  straggler.set_process(member.Name());
  straggler.set_cause(cause);
  straggler.set_text(fmt::format("{} {}", member.Name(), what));
  return straggler;
}

std::optional<pb::Straggler> JudgeTrainers(const Member& worker, double usual) {
  std::optional<pb::Straggler> slow;
  for (const pb::Vitals::Trainer& trainer : worker.report.vitals().trainers()) {
    const double expected = std::max(usual, trainer.pace_seconds());
    if (expected > 0 && trainer.busy_seconds() > std::max(kStuckSeconds, kStuckFactor * expected)) {
      return Named(worker, pb::Straggler::CAUSE_STUCK,
                   fmt::format("is stuck: trainer-{} has had a micro-batch for {}, against {}",
                               trainer.index(), Brief(trainer.busy_seconds()), Brief(expected)));
    }
    if (trainer.pace_seconds() > kSlowFactor * usual + kSlowMarginSeconds) {
      slow = Named(worker, pb::Straggler::CAUSE_SLOW,
                   fmt::format("is slow: trainer-{} takes {} for a micro-batch, against {}",
                               trainer.index(), Brief(trainer.pace_seconds()), Brief(usual)));
    }
  }
  return slow;
}

}  // namespace

std::vector<pb::Event> Stragglers::Review(Members& members, Time now) {
  if (now < next_review_) return {};
  next_review_ = now + kReviewInterval;
  const double usual = UsualPace(members);
  Spells spells = std::exchange(spells_, {});
  auto before = std::exchange(named_, {});

  std::vector<pb::Event> events;
  members.ForEachConnected([&](const Member& member) {
    std::optional<pb::Straggler> straggler = JudgeTrainers(member, usual);
    if (members.IsSilent(member)) {
      straggler = Named(member, pb::Straggler::CAUSE_SILENT,
                        "has been silent for " + Brief(ToSeconds(now - member.heard)));
    } else if (!straggler || straggler->cause() == pb::Straggler::CAUSE_SLOW) {
      straggler = Steady(member.report.instance(), std::move(straggler), spells, now);
    }
    if (!straggler || named_.size() == kMaxNamedStragglers) return;
    const auto earlier = before.extract(member.Name());
    if (!earlier || earlier.mapped().cause() != straggler->cause()) {
      events.push_back(MakeEvent(pb::Event::KIND_STRAGGLING, straggler->text(), member.Name(),
                                 CauseWord(straggler->cause())));
    }
    named_[member.Name()] = *std::move(straggler);
  });
  for (const auto& [name, straggler] : before) {
    events.push_back(MakeEvent(pb::Event::KIND_RECOVERED, name + " no longer straggles", name));
  }
  return events;
}

std::optional<pb::Straggler> Stragglers::Steady(uint64_t instance,
                                                std::optional<pb::Straggler> slow, Spells& earlier,
                                                Time now) {
  const auto known = earlier.extract(instance);
  if (!known && !slow) return std::nullopt;
  Spell spell = known ? std::move(known.mapped()) : Spell{.first = now};
  if (slow) spell = {spell.first, now, *std::move(slow)};
  const bool named = spell.last >= spell.first + kSlowFor;
  if (now > spell.last + (named ? kSlowFor : Duration())) return std::nullopt;
  const pb::Straggler& straggler = (spells_[instance] = std::move(spell)).straggler;
  return named ? std::optional(straggler) : std::nullopt;
}

}  // namespace paceline
