// How one generation's gradients become a worker's weights. The strategy only decides which holders
// there are, and that is decided here, once:
//
//               dense weights     rows and the step leader
//   ps          the servers       the servers
//   allreduce   the group         the group
//   hybrid      the group         the servers
//
// Replicas have a group under `ps` too, which holds the dense tensors that the servers do not.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/membership/coordinator_link.h"
#include "core/reduce/aggregator.h"
#include "core/reduce/outbox.h"
#include "core/worker/group_member.h"
#include "core/worker/server_client.h"

namespace paceline {

class Exchange {
 public:
  // For the generation of the present plan, which must be open. `env` must let it dial itself.
  Exchange(Environment& env, CoordinatorLink& coordinator, FirstWeights& first_weights);

  Holders::Weights FollowPlan(const pb::Plan& plan);
  // Whoever is to take that message, or null if its link is to be closed.
  [[nodiscard]] Holders* Receiver(LinkId link, const pb::Message& message) const;
  // Returns whether that was a link to a holder.
  bool OnClosed(LinkId link);
  Time Advance(const pb::Plan& plan);

  // The step whose weights and rows this worker can use, unless it is between two.
  [[nodiscard]] std::optional<Step> step() const;
  // As in Holders, in whole blocks.
  [[nodiscard]] std::optional<RangeSet> Pending() const;
  // The latest step that is known to be committed. Work on it or before it is stale.
  [[nodiscard]] Step newest() const;
  // Whether it pays to send fewer bytes, or to send them early.
  [[nodiscard]] bool CopiesGradients() const;
  // What keeps the worker from taking part in steps, or empty.
  [[nodiscard]] std::string Awaited() const;

  // By chunk. Needs step() or Pending().
  [[nodiscard]] std::vector<Slice> weights() const;
  // The holders that have the rows and the step leader.
  Holders& first() { return *clients_.front(); }
  Outbox& outbox() { return outbox_; }
  Aggregator& aggregator() { return aggregator_; }
  // Each is null if the job has no such holders.
  [[nodiscard]] ServerClient* servers() const { return servers_.get(); }
  [[nodiscard]] GroupMember* member() const { return member_.get(); }

 private:
  bool replicated_;
  Outbox outbox_;
  Aggregator aggregator_;
  std::unique_ptr<ServerClient> servers_;
  std::unique_ptr<GroupMember> member_;
  std::vector<Holders*> clients_;  // Whichever of those two there are.
};

}  // namespace paceline
