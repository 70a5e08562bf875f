#include "sim/nemesis.h"

#include <algorithm>

#include "core/coordinator/coordinator.h"
#include "core/spec/job_spec.h"
#include "proto/status.pb.h"

namespace paceline::sim {
namespace {

constexpr Time kLastStrike{60s};
constexpr Duration kLongestFault = 30s;
// A host without power closes no connections.
constexpr Duration kKeepalive = 8s;

// Finishing, a chief's own work and calls that run once are too short to be found by counting.
bool IsFleeting(const pb::Message& message) {
  const pb::Task& task = message.task();
  const pb::Stage& proposed = message.report().proposal().stage();
  return (task.chief() && task.kind() != pb::Task::KIND_COMPUTE) ||
         task.kind() == pb::Task::KIND_ONCE || message.report().has_results() ||
         proposed.has_result() || proposed.kind() == pb::Stage::KIND_END;
}

}  // namespace

std::span<const Nemesis::Fault> Nemesis::Faults() {
  static constexpr Fault kFaults[] = {
      {"kills", [](Nemesis&, Process& victim) { return victim.Kill(), true; }},
      {"SIGTERMs", [](Nemesis&, Process& victim) { return victim.Terminate(), true; }},
      {"freezes", [](Nemesis& n, Process& victim) { return victim.FreezeUntil(n.Until()), true; }},
      {"workers frozen for good",
       [](Nemesis& n, Process& victim) {
         if (victim.role() != pb::ROLE_WORKER || victim.identity().index == 0) return false;
         victim.FreezeUntil(kNever);
         n.KillOnceAwaited(victim);
         return true;
       }},
      {"event loops held",
       [](Nemesis& n, Process& victim) { return victim.HoldLoopUntil(n.Until()), true; }},
      {"frozen processes replaced",
       [](Nemesis& n, Process& victim) {
         if (victim.role() == pb::ROLE_COORDINATOR) return false;
         victim.FreezeUntil(n.random_.Chance(0.2) ? kNever : n.Until());
         n.cluster_.Replace(victim);
         return true;
       }},
      {"unreachable processes replaced",
       [](Nemesis& n, Process& victim) {
         if (victim.host() == 0) return false;
         n.network_.Partition(victim.host(), n.Until(), /*breaks=*/false);
         n.cluster_.Replace(victim);
         return true;
       }},
      {"losses of power",
       [](Nemesis& n, Process& victim) { return n.LosePower(victim.host()), true; }},

      {"trainers killed",
       [](Nemesis& n, Process& victim) {
         return n.trainers_.Strike(Trainers::Fault::kKill, &victim);
       }},
      {"trainers hung",
       [](Nemesis& n, Process& victim) {
         return n.trainers_.Strike(Trainers::Fault::kHang, &victim);
       }},
      {"trainers raising",
       [](Nemesis& n, Process& victim) {
         return n.trainers_.Strike(Trainers::Fault::kRaise, &victim);
       }},
      {"trainers slowed",
       [](Nemesis& n, Process& victim) {
         return n.trainers_.Strike(Trainers::Fault::kSlowDown, &victim);
       }},
      {"trainers quitting",
       [](Nemesis& n, Process& victim) {
         return n.trainers_.Strike(Trainers::Fault::kQuit, &victim);
       }},

      {"scalings",
       [](Nemesis& n, Process&) {
         const uint64_t workers = n.cluster_.spec().workers().replicas();
         n.cluster_.Scale(n.random_.Between(1, std::max<uint64_t>(workers, 8)));
         return true;
       }},
      {"jobs killed and resumed", [](Nemesis& n, Process&) { return n.cluster_.Relaunch(), true; }},
      {"jobs stopped and resumed",
       [](Nemesis& n, Process&) { return n.cluster_.StopAndRelaunch(), true; }},
      {"checkpoints requested",
       [](Nemesis& n, Process&) {
         Process* process = n.cluster_.coordinator();
         if (process == nullptr) return false;
         process->Post([=] { static_cast<Coordinator&>(process->node()).RequestCheckpoint(); });
         return true;
       }},

      {"links cut",
       [](Nemesis& n, Process& victim) {
         return n.network_.CutLink(victim, /*receiving=*/true) ||
                n.network_.CutLink(victim, /*receiving=*/false);
       }},
      {"links stalled",
       [](Nemesis& n, Process& victim) { return n.network_.StallLink(victim, n.Until()); }},
      {"hosts cut off",
       [](Nemesis& n, Process& victim) {
         return n.network_.Partition(victim.host(), n.Until(), /*breaks=*/true), true;
       }},
      {"hosts stalled",
       [](Nemesis& n, Process& victim) {
         return n.network_.Partition(victim.host(), n.Until(), /*breaks=*/false), true;
       }},

      {"crashes between disk operations",
       [](Nemesis& n, Process&) { return n.CrashAtDisk(/*loses_power=*/false); }},
      {"losses of power between disk operations",
       [](Nemesis& n, Process&) { return n.CrashAtDisk(/*loses_power=*/true); }},
      {"disks full, read-only or flaky",
       [](Nemesis& n, Process&) {
         using enum Disk::Trouble;
         const Disk::Trouble trouble = n.random_.Pick({kFull, kReadOnly, kFlaky, kFlaky});
         return n.disk_.Suffer(trouble, n.Until()), true;
       }},
      {"checkpoints damaged",
       [](Nemesis& n, Process& victim) {
         if (!n.disk_.DamageNewestCheckpoint()) return false;
         if (n.random_.Chance(0.7)) victim.Kill();  // So that it may be needed.
         return true;
       }},
  };
  return kFaults;
}

Nemesis::Nemesis(World& world, const Reference& reference, Cluster& cluster, Network& network,
                 Disk& disk, Trainers& trainers)
    : world_(world),
      random_(world.random()),
      reference_(reference),
      cluster_(cluster),
      network_(network),
      disk_(disk),
      trainers_(trainers) {
  const double breadth = random_.Pick({0.1, 0.25, 0.5, 1.0});
  while (repertoire_.empty()) {
    for (const Fault& fault : Faults()) {
      if (random_.Chance(breadth)) repertoire_.push_back(&fault);
    }
  }
  for (uint64_t i = random_.Between(1, 14); i > 0; --i) SetTrap(/*soon=*/false);

  const auto chance = [&] { return random_.Pick({0.0, 0.0, 0.01, 0.1, 0.3}); };
  network_.SetWeather({chance() / 3, chance(), chance(), random_.Lapse(2ms, 2s)});
  world_.At(kLastStrike, [this] { network_.SetWeather({}); });
  world_.Observe(*this);
}

void Nemesis::OnSend(Process& from, const pb::Message& message, const Slice& /*payload*/) {
  Spring(from, message);
}

void Nemesis::OnReceive(Process& at, const pb::Message& message, const Slice& /*payload*/) {
  Spring(at, message);
}

Time Nemesis::Calm() { return kLastStrike + kLongestFault; }

void Nemesis::SetTrap(bool soon) {
  const uint64_t steps = reference_.steps();
  const uint64_t servers = std::max<uint64_t>(ServerCount(cluster_.spec()), 1);
  const uint64_t workers = cluster_.spec().workers().replicas();
  const uint64_t micro_batches = steps * cluster_.spec().micro_batches();
  // With about how many of each an undisturbed run has.
  std::vector<Trap> choices = {
      {pb::Message::kReport, 6 * (servers + workers)},
      {pb::Message::kPlan, 5 * (servers + workers)},
      {pb::Message::kFetch, 3 * servers + steps},
      {pb::Message::kFetched, 3 * servers + steps},
      {pb::Message::kDurable, 4 * servers},
      {pb::Message::kRecords, steps},
      {pb::Message::kWeights, steps * servers * workers},
      {pb::Message::kPush, micro_batches * servers},
      {pb::Message::kDecision, steps * servers},
      {pb::Message::kAssignment, micro_batches},
      {pb::Message::kTask, micro_batches + workers},
      {pb::Message::kOutcome, micro_batches / 2 + workers},
      {pb::Message::kDismissal, 1},
      {pb::Message::kVote, micro_batches * servers},
      {pb::Message::kPart, micro_batches * servers},
      {pb::Message::kFound, micro_batches},
      {pb::Message::kGreeting, 2 * workers * workers},
      {pb::Message::kSnapshot, workers},
      {pb::Message::kLent, steps * workers},
      {pb::Message::kMean, steps * workers * workers / 2 + 1},
  };
  if (const uint64_t stages = reference_.stages().size(); stages > 0) {
    choices.push_back({pb::Message::kStage, stages * workers / 2 + 1});
    choices.push_back({pb::Message::kPlan, (stages + 2) * (servers + workers)});
    choices.push_back({pb::Message::kCarried, micro_batches / 2 + 1});
  }
  Trap trap = random_.Pick(choices);
  // Each is seen twice, when it is sent and when it arrives.
  trap.countdown = random_.Between(1, soon ? 2 * servers : 2 * trap.countdown);
  traps_.push_back(trap);
}

void Nemesis::Spring(Process& near, const pb::Message& message) {
  for (Trap& trap : traps_) trap.countdown -= trap.bait == message.body_case() ? 1 : 0;
  size_t sprung = std::erase_if(traps_, [](const Trap& trap) { return trap.countdown == 0; });
  if (IsFleeting(message) && random_.Chance(0.15)) ++sprung;
  for (; sprung > 0; --sprung) {
    if (random_.Chance(0.5)) {
      Strike(near);
    } else {
      world_.After(random_.Lapse(10us, 20ms), [this, &near] { Strike(near); });
    }
  }
}

void Nemesis::Strike(Process& near) {
  Process* victim = PickVictim(near);
  if (world_.now() >= kLastStrike || victim == nullptr) return;
  const Fault& fault = *random_.Pick(repertoire_);
  world_.Trace("FAULT: {}, near {}", fault.name, victim->name());
  if (fault.strike(*this, *victim)) world_.Count(fault.name);

  if (random_.Chance(0.2)) Strike(near);
  if (random_.Chance(0.3)) SetTrap(/*soon=*/true);
  if (random_.Chance(0.15)) {
    world_.After(random_.Lapse(1ms, 5s), [this, &near] { Strike(near); });
  }
}

// By role first, or else the coordinator would be lost among the workers.
Process* Nemesis::PickVictim(Process& near) {
  if (near.alive() && random_.Chance(0.5)) return &near;
  const pb::Role role = random_.Pick({pb::ROLE_COORDINATOR, pb::ROLE_PS, pb::ROLE_WORKER});
  std::vector<Process*> living = cluster_.Living();
  std::erase_if(living, [&](const Process* process) { return process->role() != role; });
  return living.empty() ? nullptr : random_.Pick(living);
}

Time Nemesis::Until() { return world_.now() + random_.Lapse(10ms, kLongestFault); }

// A real supervisor would not wait for that. This one shows that the job goes on without its help
// for as long as another worker has the state.
void Nemesis::KillOnceAwaited(Process& worker) {
  world_.After(Timeouts().frozen, [this, &worker] {
    pb::Status status;
    if (Process* coordinator = cluster_.coordinator()) coordinator->node().Describe(status);
    const std::string awaited =
        ProcessName(pb::ROLE_WORKER, worker.identity().index) + " may be the last";
    if (status.waiting().starts_with(awaited)) worker.Kill();
    if (worker.alive()) KillOnceAwaited(worker);
  });
}

void Nemesis::LosePower(uint32_t host) {
  for (Process* process : cluster_.Living()) {
    if (process->host() == host) process->Kill(kKeepalive);
  }
  // Afterwards, since the coordinator may be in the middle of an operation.
  if (host == 0) world_.After({}, [this] { disk_.LosePower(); });
}

bool Nemesis::CrashAtDisk(bool loses_power) {
  disk_.CrashAfter(random_.Between(0, 30), [this, loses_power] {
    loses_power ? LosePower(0) : cluster_.coordinator()->Kill();
  });
  return true;
}

}  // namespace paceline::sim
