#include "sim/miscomputation.h"

#include <google/protobuf/util/json_util.h>

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "core/checkpoint/job_directory.h"
#include "sim/rig.h"

namespace paceline::sim {
namespace {

enum class Flaw : uint8_t {
  kBadWorker,      // All its gradients are wrong from some step on.
  kBadNewcomer,    // The same, from the start of a worker that replaces another.
  kBadHolder,      // A bit of a worker's weights flips.
  kSpike,          // One gradient is huge, or not finite.
  kBlip,           // One gradient is a little wrong, and then a rollback replays its step.
  kHiddenState,    // From some age on, each trainer's gradients depend on its age.
  kAttribute,      // The same, but each micro-batch says that it has changed its trainer.
  kOtherRounding,  // One worker's processor is unlike the rest.
  kWornTrainers,   // Two trainers go wrong in turn, at unlike ages, until they start again.
};
constexpr std::array<std::string_view, 9> kFlawNames = {
    "trials with a bad worker", "trials with a bad newcomer", "trials with a bad holder",
    "trials with a spike",      "trials with a blip",         "trials with hidden state",
    "trials with an attribute", "trials with other rounding", "trials with worn trainers"};

constexpr uint64_t kTrialSteps = 60;
// By then every worker has had its first check.
constexpr uint64_t kEarliestFlaw = 12;
constexpr int kLowBit = 0;
constexpr int kHighBit = 21;

void Flip(float& value, int bit) {
  value = std::bit_cast<float>(std::bit_cast<uint32_t>(value) ^ (1U << bit));
}

Job::Plain DrawPlain(Flaw flaw, Random& random) {
  Job::Plain plain{.workers = static_cast<uint32_t>(random.Between(3, 5)),
                   .steps = kTrialSteps,
                   .strategy = random.Pick({pb::STRATEGY_PS, pb::STRATEGY_ALLREDUCE}),
                   .checkpoint_steps = random.Pick({1U, 3U, 7U, 100U}),
                   .check_fraction = random.Pick({0.001, 0.1, 0.25})};
  if (flaw == Flaw::kBadHolder) {
    plain.strategy = pb::STRATEGY_ALLREDUCE;
  } else if (flaw == Flaw::kBlip) {
    plain.strategy = pb::STRATEGY_PS;
    plain.checkpoint_steps = kTrialSteps;
  } else if (flaw == Flaw::kWornTrainers) {
    plain.check_fraction = 0.25;  // The first is found in time for the second.
  } else if (plain.strategy == pb::STRATEGY_ALLREDUCE) {
    plain.own_optimizer = random.Chance(0.4);
    plain.resident = plain.own_optimizer && random.Chance(0.5);
    plain.state_copies = random.Pick({0, 2});
  } else if (random.Chance(0.3) && flaw != Flaw::kOtherRounding) {
    plain.mode = pb::MODE_DILOCO;
  } else {
    plain.state_copies = random.Pick({0, 2});
  }
  return plain;
}

class MiscomputationTrial final : public Observer {
 public:
  MiscomputationTrial(Flaw flaw, Rig& rig)
      : flaw_(flaw),
        rig_(rig),
        world_(rig.world),
        culprit_(world_.random().Between(0, rig.job.spec().workers().replicas() - 1)),
        onset_(world_.random().Between(kEarliestFlaw,
                                       HasLateOnset() ? kTrialSteps : kTrialSteps / 2)) {
    world_.Observe(*this);
    world_.Count(kFlawNames.at(static_cast<size_t>(flaw)));
    world_.Trace("one of the {}: worker-{}, from {} on", kFlawNames.at(static_cast<size_t>(flaw)),
                 culprit_, onset_);
    rig_.trainers.Tamper([this](const Trainers::Result& result) { Tamper(result); });
    rig_.step_checker.ExpectWrongPushes();
    if (flaw_ != Flaw::kOtherRounding) rig_.rollback_checker.ExpectMismatches();
  }

  void Run() {
    const auto run_to = [&](uint64_t step) {
      return rig_.RunUntil([&] { return rig_.rollback_checker.committed() >= step; });
    };
    if (flaw_ == Flaw::kBadNewcomer && run_to(kEarliestFlaw / RoundLength(rig_.job.spec()))) {
      Find(pb::ROLE_WORKER, culprit_).Kill();
      struck_ = true;
    }
    if (flaw_ == Flaw::kBlip && run_to(onset_ + 3)) Find(pb::ROLE_PS, 1).Kill();
    rig_.RunUntil([] { return false; });
    if (!world_.failed()) CheckEnd(*rig_.cluster.outcome());
  }

 private:
  [[nodiscard]] bool HasLateOnset() const {
    return flaw_ == Flaw::kBadWorker || flaw_ == Flaw::kSpike;
  }
  [[nodiscard]] bool IsTheScripts() const {
    return flaw_ == Flaw::kHiddenState || flaw_ == Flaw::kAttribute;
  }

  Process& Find(pb::Role role, uint32_t index) {
    const std::vector<Process*> living = rig_.cluster.Living();
    return **std::ranges::find_if(living, [&](const Process* process) {
      return process->role() == role && process->identity().index == index;
    });
  }

  // The run is tainted only by what may count before it is found.
  void Tamper(const Trainers::Result& result) {
    const bool is_culprit = result.worker.identity().index == culprit_;
    const bool is_due = is_culprit && result.task.step() >= onset_;
    if (IsTheScripts()) {
      if (result.age >= onset_ && flaw_ == Flaw::kAttribute) result.causes.set_changed("a count");
      if (result.age <= onset_) return;
      result.gradient += static_cast<float>(result.age - onset_) / 64;
      if (flaw_ == Flaw::kHiddenState) world_.Taint();
    } else if (flaw_ == Flaw::kOtherRounding && is_culprit) {
      result.causes.set_platform("another processor");
      Flip(result.gradient, kLowBit);
      world_.Taint();
    } else if (flaw_ == Flaw::kWornTrainers) {
      if (!is_due && !IsSecondToWear(result)) return;
      Flip(result.gradient, kLowBit);
      world_.Taint();
    } else if (flaw_ == Flaw::kBadNewcomer) {
      if (struck_ && is_culprit) Flip(result.gradient, kHighBit);
    } else if (flaw_ == Flaw::kBadWorker && is_culprit && (is_due || struck_)) {
      Flip(result.gradient, rig_.job.sync() ? kLowBit : kHighBit);
      struck_ = true;
      world_.Taint();
    } else if (is_due && !std::exchange(struck_, true)) {
      StrikeOnce(result);
    }
  }

  // The culprit's neighbour, from the end of the first inquiry until its own trainer is replaced.
  bool IsSecondToWear(const Trainers::Result& result) {
    const uint32_t neighbour = (culprit_ + 1) % rig_.job.spec().workers().replicas();
    if (result.worker.identity().index != neighbour || second_is_fresh_) return false;
    if (!second_age_ && first_ && result.task.step() > first_->step() + 2) second_age_ = result.age;
    if (!second_age_) return false;
    second_is_fresh_ = result.age < *second_age_;
    second_age_ = result.age;
    return !second_is_fresh_;
  }

  void StrikeOnce(const Trainers::Result& result) {
    if (flaw_ == Flaw::kSpike) {
      result.gradient = world_.random().Pick({1e9F, std::numeric_limits<float>::infinity()});
      // A replica skips a local step that is not finite, which only the round's own check could
      // see.
      if (!rig_.job.sync()) result.gradient = 1e9F;
      return;
    }
    Flip(flaw_ == Flaw::kBadHolder ? result.weight : result.gradient, kHighBit);
    world_.Taint();
  }

  void OnSend(Process& from, const pb::Message& message, const Slice& /*payload*/) override {
    for (const pb::Quarantine& each : message.plan().quarantines()) {
      if (IsTheScripts() ? message.plan().quarantines_size() > 1 : each.worker() != culprit_) {
        world_.Fail("worker-{} is quarantined, though its machine is sound", each.worker());
      }
    }
    if (message.report().has_mismatch() && !first_) {
      first_ = message.report().mismatch();
      // A verdict must outlast the coordinator that has reached it.
      if (world_.random().Chance(0.5)) {
        KillCoordinatorSoon();
      } else if (world_.random().Chance(0.5)) {
        rig_.disk.CrashAfter(world_.random().Between(0, 15), [this] { KillCoordinator(); });
      }
    }
    if (from.role() == pb::ROLE_COORDINATOR && message.plan().inquiry_step() > 0) inquired_ = true;
  }

  void KillCoordinatorSoon() {
    world_.After(world_.random().Lapse(100us, 2s), [this] { KillCoordinator(); });
  }

  void KillCoordinator() {
    if (Process* coordinator = rig_.cluster.coordinator()) coordinator->Kill();
  }

  void CheckEnd(ExitStatus status) {
    pb::Result result;
    const std::string text(rig_.disk.files().Peek(ResultPath(kRoot)).value_or(""));
    if (!google::protobuf::util::JsonStringToMessage(text, &result).ok()) {
      return world_.Fail("the job exited with {}, and has no result", int{status});
    }
    if (IsTheScripts()) {
      if (status == kExitBadInput && result.quarantines().empty()) return;
      return world_.Fail(
          "the script is at fault, but the job exited with {} and {} quarantines: {}", int{status},
          result.quarantines_size(), result.message());
    }
    if (flaw_ == Flaw::kOtherRounding) {
      if (status == kExitSucceeded && !result.repeatable()) return;
      return world_.Fail("the job should succeed, and say that it is not repeatable: {}",
                         result.message());
    }
    rig_.disk_checker.CheckEnd(status, rig_.trainers);
    CheckFindings(result);
  }

  void CheckFindings(const pb::Result& result) {
    if (!inquired_ && flaw_ != Flaw::kBadNewcomer) world_.Fail("nothing has noticed the fault");
    const bool lasts = flaw_ == Flaw::kBadWorker || flaw_ == Flaw::kBadHolder ||
                       (flaw_ == Flaw::kBadNewcomer && inquired_);
    if (!lasts) return;
    if (result.quarantines().empty()) return world_.Fail("worker-{} is not quarantined", culprit_);
    if (flaw_ == Flaw::kBadHolder && first_->kind() != pb::Mismatch::KIND_STATE) {
      world_.Fail("the holders have not seen that their states differ");
    }
    const double longest_wait = 2 / rig_.job.spec().check().fraction();
    const uint64_t first_wrong = rig_.reference.RoundOf(onset_);
    if (flaw_ == Flaw::kBadWorker &&
        static_cast<double>(first_->step() - first_wrong) > longest_wait) {
      world_.Fail("a fault from step {} on was found only at step {}", first_wrong, first_->step());
    }
  }

  Flaw flaw_;
  Rig& rig_;
  World& world_;
  uint32_t culprit_;
  uint64_t onset_;  // A step or, for a script's flaw, an age.
  bool struck_ = false;
  bool inquired_ = false;
  std::optional<pb::Mismatch> first_;
  std::optional<uint64_t> second_age_;  // At its latest wrong result.
  bool second_is_fresh_ = false;
};

}  // namespace

Report SimulateMiscomputation(uint64_t seed, Tracer tracer) {
  Random random(Draw(seed, kJobStream));
  const auto flaw = static_cast<Flaw>(random.Between(0, kFlawNames.size() - 1));
  const Job job(DrawPlain(flaw, random));
  Rig rig(job, Scramble(~seed), /*chance_of_calm=*/0, std::move(tracer));
  MiscomputationTrial(flaw, rig).Run();
  return rig.world.report();
}

}  // namespace paceline::sim
