// Answers what trainers ask of the job in the midst of their programs: to run its optimizers, for
// those optimizers' state, and for the results that other trainers have shared.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/runtime/background.h"
#include "core/worker/exchange.h"
#include "core/worker/trainer.h"

namespace paceline {

class Requests {
 public:
  // Keeps the references.
  Requests(Environment& env, Exchange& exchange) : env_(env), exchange_(exchange), joining_(env) {}

  // Call on every turn.
  void Serve(Trainer& trainer);
  // From another worker, by way of the leader.
  void OnPartialResult(const pb::PartialResult& result) { Post(result); }

 private:
  // What has been shared on one topic.
  struct Topic {
    uint64_t name = 0;
    std::vector<std::string> results;
    std::map<LinkId, size_t> seen;  // By trainer.
  };

  void Call(Trainer& trainer, pb::OptimizerCall call);
  void Share(Trainer& trainer, const pb::PartialResult& result);
  void ReadState(Trainer& trainer, uint32_t array);
  Topic& Post(const pb::PartialResult& result);

  Environment& env_;
  Exchange& exchange_;
  std::deque<Topic> topics_;  // The last few.

  // One trainer at a time reads the optimizer's state.
  LinkId reader_ = LinkId::kNone;
  Background<Slice> joining_;
};

}  // namespace paceline
