// Checks the invariants of all-reduce at every message, from the outside.
#pragma once

#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "sim/cluster.h"
#include "sim/process.h"
#include "sim/reference.h"

namespace paceline::sim {

class GroupChecker final : public Observer {
 public:
  GroupChecker(World& world, const Reference& reference, Cluster& cluster);

  // For a run with no other fault: kills one worker or server of a group in the middle of a step,
  // at a time when the job has all its copies. That must cost no rollback.
  void KillOneMember();

  void OnSend(Process& from, const pb::Message& message, const Slice& payload) override;
  void OnReceive(Process& at, const pb::Message& message, const Slice& payload) override;

 private:
  void CheckCopies(const pb::WorkerGroup& group);
  void CheckDecision(const Process& leader, const pb::Message& message);
  [[nodiscard]] bool HasSpareCopies(const Process& holder) const;
  void MaybeKill(Process& member);

  World& world_;
  const Reference& reference_;
  Cluster& cluster_;
  std::map<uint64_t, pb::WorkerGroup> groups_;
  // By group, step and instance.
  std::map<std::tuple<uint64_t, uint64_t, uint64_t>, std::set<uint32_t>> means_;
  std::pair<uint64_t, uint64_t> checked_;  // The group and the step of the last decision.
  uint64_t kill_after_ = 0;                // Messages.
  bool killed_ = false;
};

}  // namespace paceline::sim
