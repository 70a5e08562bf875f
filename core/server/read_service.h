// Answers workers' reads of a server's shard: its weights, copies of its arrays, and rows. A
// replica's read of the weights brings the call of the optimizers that they are to follow.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <set>

#include "core/runtime/background.h"
#include "core/runtime/node.h"
#include "core/state/shard.h"

namespace paceline {

class ReadService {
 public:
  ReadService(Environment& env, Fence fence, Shard& shard)
      : env_(env), fence_(fence), shard_(shard), copying_(env, Phase::kPull) {}

  // Each returns false for a malformed request, whose link the caller is to close.
  bool OnPull(LinkId link, const pb::Pull& pull);
  bool OnLookup(LinkId link, const pb::Lookup& message);
  void OnClosed(LinkId link);

  // Sends the weights to whoever awaits them. Needs a shard that is not applying a step.
  void Serve();
  // Gets on with replicas' calls, and answers those that have been made.
  void ServeCalls();
  // Returns whether all copies have been sent. Until then, the weights must not change.
  bool SendCopies();

 private:
  // A trainer has one request of a kind at a time, so the next one frees the last one's answer.
  struct Request {
    uint64_t number = 0;
    Slice answer;
    std::optional<Step> wants;  // A copy of the weights of this step, or of a later one.
    uint32_t array = 0;
  };
  // A worker gets the weights once for each pull, so one that is slow or frozen never has more than
  // one copy queued.
  struct Reader {
    std::optional<Step> wants;
    std::optional<Step> has;
    bool quiet = false;
    // By local rank.
    std::map<uint32_t, Request> lookups;
    std::map<uint32_t, Request> copies;
  };
  struct QueuedCopy {
    LinkId link;
    pb::Message message;
    uint32_t array;
    Slice memory;
  };

  void Serve(LinkId link, Reader& reader);
  void SendWeights(LinkId link, pb::Message message);
  void QueueCopy(LinkId link, uint32_t local_rank, Request& request);
  Slice AllocateFor(LinkId link, size_t bytes);

  Environment& env_;
  Fence fence_;
  Shard& shard_;
  std::map<LinkId, Reader> readers_;
  // Only a new pull, or a new step, makes weights due.
  std::set<LinkId> new_pulls_;
  std::optional<Step> served_;
  std::map<LinkId, pb::OptimizerCall> calls_;
  std::optional<pb::OptimizerCall> making_;
  std::deque<QueuedCopy> copies_;
  Background<> copying_;
};

}  // namespace paceline
