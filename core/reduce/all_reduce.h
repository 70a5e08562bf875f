// The sum of a step in one member of a worker group.
//
// Each member sums one chunk, as a server would, and sends each member what that one holds of the
// mean. Rows go to every member whole. So each sends and receives at most twice the model a step,
// in two hops, however many there are. A member has the step's sum once it has heard from all.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "core/base/range_set.h"
#include "core/commit/holder.h"
#include "core/membership/chunk_map.h"
#include "core/reduce/summation.h"
#include "core/runtime/buffer_pool.h"

namespace paceline {

class AllReduce : public Summation {
 public:
  // For the steps after the holder's last decision, as the member of that rank in `map`.
  AllReduce(Environment& env, Fence fence, const pb::Plan& plan, const ChunkMap& map, uint32_t rank,
            Holder& holder);

  // The member of that rank has dialled this one, and is to be sent its means.
  void AddReceiver(LinkId link, size_t rank);
  void OnClosed(LinkId link) { receivers_.erase(link); }
  // As in Node, for the mean of the member of that rank.
  Slice Place(size_t rank, const pb::Mean& mean, size_t bytes);
  void OnMean(size_t rank, const pb::Mean& mean, Slice payload);

  std::optional<Sum> Advance(Step step) override;

 protected:
  // Returns false to put off summing this member's chunk. It may add to the mean's message.
  virtual bool MaySum(pb::Mean& /*own*/) { return true; }
  virtual void OnNewMean(const pb::Mean& /*mean*/) {}
  // With every mean in, returns whether the sum is whole. It may add to the sum's measure.
  virtual bool Finish(Step /*step*/, pb::Ready& /*ready*/) { return true; }

  Environment& env_;
  Holder& holder_;

 private:
  struct Mean {
    [[nodiscard]] bool whole() const { return parts > 0 && runs.size() == parts; }

    uint32_t parts = 0;
    std::map<uint64_t, Slice> runs;  // By where they begin.
  };
  struct Member {
    Range chunk;
    RangeSet needs;  // Of this member's chunk.
    // For the open step, and for the next if that member has applied a step that this one has not.
    std::map<Step, Mean> means;
  };
  struct Receiver {
    size_t rank = 0;
    Step sent{};
  };

  [[nodiscard]] bool Awaits(const Member& member, const pb::Mean& mean, size_t bytes) const;
  void SendMean(LinkId link, const RangeSet& floats);
  // Returns whether this member's own mean of the step is ready.
  bool SumOwnChunk(Step step);

  Fence fence_;
  Step start_;  // The last step before this group.
  bool counts_rows_;
  Sharing sharing_;
  std::vector<Member> members_;
  std::map<LinkId, Receiver> receivers_;
  BufferPool landings_;

  // By the step's parity. Members read one until they apply its step, and the step after next is
  // not summed before they all have.
  std::array<Slice, 2> own_means_;
  pb::Mean own_;       // Of the last step that it has summed.
  RangeSet needless_;  // Frozen weights that have no gradient in that step.
  pb::Ready reduced_;
  Step finished_{};
};

}  // namespace paceline
