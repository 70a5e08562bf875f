// One member's part in one worker group. Ending it closes all its links.
//
// It dials its peers, itself included, and greets each. A newcomer's greeting asks one donor for
// the state. Only what trainers hold, and what replicas need to follow a step, does it copy before
// the group's first step can commit.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <set>

#include "core/checkpoint/shard_snapshot.h"
#include "core/commit/step_timer.h"
#include "core/reduce/briefer.h"
#include "core/reduce/call_barrier.h"
#include "core/reduce/device_all_reduce.h"
#include "core/reduce/group_links.h"
#include "core/reduce/participant.h"
#include "core/reduce/row_relay.h"
#include "core/reduce/sync_reducer.h"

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
  [[nodiscard]] bool is_first() const { return rank_ == 0; }
  Dialer& leader() { return server_ != nullptr ? *server_ : links_.first(); }
  [[nodiscard]] const HolderLinks& members() const { return links_.peers(); }
  Fetcher& fetcher() { return fetcher_; }
  CallBarrier& barrier() { return barrier_; }
  // Null unless gradients stay on devices.
  DeviceAllReduce* devices() { return dynamic_cast<DeviceAllReduce*>(all_reduce_.get()); }

 private:
  std::unique_ptr<Reducer> MakeReducer(const ChunkMap& map);
  // For a message on a link that this member has dialled, or that another has.
  void OnAnswer(HolderLinks::Link& from, const pb::Message& message, Slice payload);
  void OnCall(LinkId link, const pb::Message& message, Slice payload);
  void HangUp(LinkId link);
  // Notes when the open step is late. Returns when to call again.
  Time WatchStep(Step open_step);

  Environment& env_;
  Fence fence_;
  Timeouts timeouts_;
  uint32_t rank_;
  Holder& holder_;
  Dialer* server_;
  GroupLinks links_;
  std::optional<RowRelay> relay_;
  std::unique_ptr<AllReduce> all_reduce_;
  std::set<uint32_t> briefed_;  // Ranks.
  std::optional<Briefer> briefer_;
  CallBarrier barrier_;
  std::optional<CallBarrierHub> hub_;
  Fetcher fetcher_;
  const SyncReducer* reducer_ = nullptr;  // The participant's.
  Participant participant_;

  std::optional<StepTimer> timer_;  // In the members that time the steps.
  Step timed_step_{};
  Time opened_;
  Step late_step_{};
};

}  // namespace paceline
