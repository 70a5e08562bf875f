// Gives a holder's state to other holders: see core/reduce/fetcher.h for their side.
//
// It copies nothing. No step is committed while another holder still waits for what it has asked,
// so the shard's own memory stays as it is for long enough.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "core/checkpoint/shard_snapshot.h"
#include "core/commit/holder.h"
#include "core/runtime/node.h"

namespace paceline {

class Donor {
 public:
  // For a group that begins after the holder's last decision. Keeps the references.
  Donor(Environment& env, Fence fence, Holder& holder)
      : env_(env), fence_(fence), holder_(holder), start_(Step{holder.decision().step()}) {}

  // Takes greetings, and requests for extents.
  void OnMessage(LinkId link, const pb::Message& message);
  void OnClosed(LinkId link);
  void Advance();

 private:
  void ServeNewcomers();
  // Returns false if the holder has yet to reach the extent's step, or to get it from a replica.
  bool Lend(LinkId link, const pb::Extent& extent);

  Environment& env_;
  Fence fence_;
  Holder& holder_;
  Step start_;
  std::set<LinkId> newcomers_;  // Who have yet to be offered the snapshot.
  // By rank, whether each has finished with it. Its tables stay good while steps go on.
  std::map<uint32_t, bool> readers_;
  std::optional<ShardSnapshot> snapshot_;
  std::vector<std::pair<LinkId, pb::Extent>> requests_;
};

}  // namespace paceline
