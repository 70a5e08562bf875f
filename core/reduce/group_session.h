// One member's part in one worker group. Ending it closes all its links.
//
// It dials every member, itself included, and greets each. A newcomer's greeting asks one donor for
// the state. Only what trainers hold, and what replicas need to follow a step, does it copy before
// the group's first step can commit.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <set>

#include "core/checkpoint/shard_snapshot.h"
#include "core/reduce/call_barrier.h"
#include "core/reduce/device_all_reduce.h"
#include "core/reduce/holder_links.h"
#include "core/reduce/participant.h"

namespace paceline {

class GroupSession {
 public:
  // For the plan's group, which `holder` has joined. `fence` is the group's, and `env` must let the
  // worker dial itself. `server` leads to the first server, if there is one.
  GroupSession(Environment& env, Fence fence, const pb::Plan& plan, const ChunkMap& map,
               uint32_t rank, Holder& holder, Dialer& coordinator, Dialer* server);

  // As in Node: for messages that its fence has admitted, and for what the coordinator has fetched.
  Slice Place(LinkId link, const pb::Message& message, size_t bytes);
  void OnMessage(LinkId link, const pb::Message& message, Slice payload);
  // Returns whether it had dialled that link.
  bool OnClosed(LinkId link);
  void OnDecision(const pb::Decision& decision) { participant_.OnDecision(decision); }

  Time Advance(const pb::Plan& plan, Outbox& outbox);
  void FillReport(pb::Report& report) const;
  void Describe(pb::Vitals& vitals) const { participant_.Describe(vitals); }

  [[nodiscard]] Fence fence() const { return fence_; }
  Dialer& leader() { return server_ != nullptr ? *server_ : members_[0].dialer; }
  [[nodiscard]] const HolderLinks& members() const { return members_; }
  Fetcher& fetcher() { return fetcher_; }
  CallBarrier& barrier() { return barrier_; }
  // Null unless gradients stay on devices.
  DeviceAllReduce* devices() { return dynamic_cast<DeviceAllReduce*>(all_reduce_.get()); }

 private:
  [[nodiscard]] std::vector<Fetcher::Source> Sources();

  Environment& env_;
  Fence fence_;
  Timeouts timeouts_;
  uint32_t rank_;
  Dialer* server_;
  HolderLinks members_;
  std::unique_ptr<AllReduce> all_reduce_;
  CallBarrier barrier_;
  Fetcher fetcher_;
  Participant participant_;
};

}  // namespace paceline
