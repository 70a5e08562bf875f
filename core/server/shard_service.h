// One generation of a parameter server: loads a shard from the coordinator, then serves its
// weights, takes gradients and follows the lead's verdicts. Ending it closes all its links.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/model/carried.h"
#include "core/node/dialer.h"
#include "core/node/download.h"
#include "core/node/node.h"
#include "core/server/lead.h"
#include "core/server/shard.h"
#include "core/server/snapshotter.h"

namespace paceline {

class ShardService {
 public:
  ShardService(Environment& env, Fence fence, const pb::Plan& plan, uint32_t index,
               Dialer& coordinator);
  ShardService(const ShardService&) = delete;
  ShardService& operator=(const ShardService&) = delete;
  ~ShardService();

  // As in Node, for messages that the fence has admitted.
  Slice Place(const pb::Message& message, size_t bytes);
  void OnMessage(LinkId link, const pb::Message& message, Slice payload);
  void OnClosed(LinkId link);
  void OnCoordinatorLost();
  Time Advance(const pb::Plan& plan);

  // Asks, through its report, for a checkpoint with the steps so far. Returns the last of them.
  Step RequestCheckpoint();

  void Describe(pb::Report& report) const;
  [[nodiscard]] Fence fence() const { return fence_; }
  [[nodiscard]] Step step() const { return shard_.step(); }
  [[nodiscard]] Step checkpoint_step() const { return Step{durable_.checkpoint_step()}; }

 private:
  // Whoever has dialled this server. A reader gets the weights once for each pull, so one that is
  // slow or frozen never has more than one copy queued.
  struct Peer {
    std::optional<Step> wants;
    std::optional<Step> has;
  };

  void OnPush(LinkId link, const pb::Push& push, Slice gradient);
  void OnFetch(const pb::Extent& extent);
  void OnDurable(const pb::Durable& durable);
  void StartLoading();
  void Load();
  Time RunAsLead(Lead& lead, const pb::Plan& plan);
  Time RunAsFollower(const pb::Plan& plan);
  void AnnounceHolding(bool from_scratch);
  void Obey(const pb::Verdict& verdict);
  void ServeWeights();

  Environment& env_;
  Fence fence_;
  uint32_t index_;
  Dialer& coordinator_;
  Shard shard_;
  Snapshotter snapshotter_;
  uint32_t origin_arrays_;
  CarriedSizes origin_carried_bytes_;
  Slice origin_carried_;
  std::optional<Download> loading_;

  // Shard 0 has the lead, and every other has a link to it.
  std::optional<Lead> lead_;
  std::optional<Dialer> to_lead_;
  pb::Verdict verdict_;
  std::vector<MicroBatch> unannounced_;
  std::optional<pb::Ready> ready_;

  std::map<LinkId, Peer> peers_;
  pb::Durable durable_;
  std::string failure_;
};

}  // namespace paceline
