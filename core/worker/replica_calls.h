// Makes the optimizer calls of a worker's replicas, and gets from them the state that others want.
//
// Servers make a call when it first arrives. A group that shares state out makes it when every
// replica of every member has come to it: those of one worker map the same weights, and any may be
// reading state that another worker holds.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <set>
#include <span>

#include "core/state/replicas.h"
#include "core/worker/exchange.h"
#include "core/worker/trainer.h"

namespace paceline {

class ReplicaCalls {
 public:
  // For an exchange with a member. Keeps the references.
  ReplicaCalls(const pb::Plan& plan, Exchange& exchange, std::deque<Trainer>& trainers);

  // Call on every turn, once the member has noticed any replica's death. Returns whether it has
  // made a call, of which other members may be waiting to hear.
  bool Advance();
  void OnDeposit(const Trainer& trainer, std::span<const TensorRecord> records);

 private:
  // Needs a member with the state.
  [[nodiscard]] const Replicas& site() const {
    return dynamic_cast<const Replicas&>(member_.holder()->optimizer());
  }
  void MakeNextCall(Shard& shard);
  void Answer(Trainer& trainer, Shard& shard);
  void AskForStates(Trainer& trainer, OwnStates& states);

  Exchange& exchange_;
  GroupMember& member_;
  std::deque<Trainer>& trainers_;
  bool shares_out_;
  bool shares_own_;  // The state of the replicas' own optimizers too.
  // The states that each replica has been asked for, since that many steps of its optimizers.
  std::map<LinkId, std::set<uint32_t>> asked_;
  uint64_t steps_ = 0;
};

}  // namespace paceline
