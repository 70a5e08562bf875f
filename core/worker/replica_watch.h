// Keeps a member's trainers and its Replicas in agreement: tells the site where each program is,
// ends the trainers that it has no more use for, and collects their checksums.
#pragma once

#include <span>
#include <vector>

#include "core/state/replicas.h"
#include "core/worker/group_member.h"
#include "core/worker/trainer.h"

namespace paceline {

class ReplicaWatch {
 public:
  // Keeps the references.
  ReplicaWatch(GroupMember& member, std::span<Trainer* const> trainers)
      : member_(member), trainers_(trainers), checksums_(trainers.size()) {}

  void Advance();
  void OnChecksums(const Trainer& trainer, const TaskResult& result);

  // Whether the member holds its group up, for another reason than a program that takes its time.
  [[nodiscard]] bool IsLagging(const pb::Plan& plan) const;
  // Whether its trainers are to get no micro-batch, so that a newcomer can copy their state.
  [[nodiscard]] bool IsHeld(const pb::Plan& plan) const;
  void FillReport(const pb::Plan& plan, pb::GroupStatus& status) const;

 private:
  // Null unless the member has the state.
  [[nodiscard]] Replicas* site() const;
  [[nodiscard]] pb::Position position() const;

  GroupMember& member_;
  std::span<Trainer* const> trainers_;
  std::vector<pb::Checksums> checksums_;  // By local rank.
};

}  // namespace paceline
