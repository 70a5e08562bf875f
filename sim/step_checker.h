// Checks the invariants of the step protocol at every message, from the outside: it sees what is
// sent and what arrives, and asks processes only for their public status.
//
// Only the newest generation is held to them. An older one may go on with anything, as long as none
// of that gets through the fence.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "sim/process.h"
#include "sim/reference.h"

namespace paceline::sim {

class StepChecker final : public Observer {
 public:
  // In an `undisturbed` run, no step may wait for a timer.
  StepChecker(World& world, const Job& job, const Reference& reference, bool undisturbed);

  // A wrong gradient may then arrive, as long as its step is not committed.
  void ExpectWrongPushes() { expects_wrong_pushes_ = true; }

  void OnSend(Process& from, const pb::Message& message, const Slice& payload) override;
  void OnReceive(Process& at, const pb::Message& message, const Slice& payload) override;
  void OnAdvanced(Process& process) override;

 private:
  struct Shard {
    const Process* server = nullptr;  // Null until it has loaded.
    Range range;
    uint64_t step = 0;
    // The micro-batches that have reached it whole, by step.
    std::map<uint64_t, std::set<uint32_t>> arrived;
  };

  void OnPlan(const pb::Plan& plan);
  void CheckRecord(const pb::StepRecord& record);
  void CheckApplied(const Process& server, uint64_t step);
  void CheckPace(uint64_t before, uint64_t step);
  void CheckStall(Process& coordinator);
  Shard* ShardOf(const Process& process);

  World& world_;
  const Job& job_;
  const Reference& reference_;
  bool undisturbed_;
  bool expects_wrong_pushes_ = false;

  // Of the newest generation.
  uint64_t generation_ = 0;
  std::vector<uint64_t> instances_;
  bool has_copies_ = false;
  uint64_t origin_ = 0;
  std::optional<uint64_t> step_;  // The furthest, once it has begun.
  std::vector<Shard> shards_;
  std::set<uint64_t> checked_;  // The steps of which any micro-batch was to have a fingerprint.
  Time last_progress_{};
  Duration longest_step_{};

  Time last_look_{};
  Time last_explained_{};
  uint64_t ledger_step_ = 0;
};

}  // namespace paceline::sim
