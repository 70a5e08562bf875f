// Answers what trainers ask for in the midst of their programs: the optimizers' state, a step's
// gradient, and the results that other trainers have shared.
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
  Requests(Environment& env, const pb::JobSpec& spec, Exchange& exchange)
      : env_(env), exchange_(exchange), in_group_(AllReduces(spec)), joining_(env) {}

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

  void Share(Trainer& trainer, const pb::PartialResult& result);
  void ReadFromGroup(Trainer& trainer, const pb::Request& request);
  void ReadFromServers(Trainer& trainer, uint32_t array);
  Topic& Post(const pb::PartialResult& result);

  Environment& env_;
  Exchange& exchange_;
  bool in_group_;             // The dense tensors are there.
  std::deque<Topic> topics_;  // The last few.

  // One trainer at a time reads the optimizer's state.
  LinkId reader_ = LinkId::kNone;
  Background<Slice> joining_;
};

}  // namespace paceline
