// The sum of a step in one member of a worker group.
//
// Each member sums one chunk, as a server would, and sends each member what that one holds of the
// mean. Rows go to every member whole. So each sends and receives at most twice the model a step,
// however many there are. A member has the step's sum once it has the mean of every chunk.
//
// Parts of the mean leave *early*, as soon as every micro-batch's draft has them. The last message
// says whether those count.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "core/base/range_set.h"
#include "core/commit/holder.h"
#include "core/membership/chunk_map.h"
#include "core/reduce/early_mean.h"
#include "core/reduce/mean_inbox.h"
#include "core/reduce/summation.h"

namespace paceline {

class AllReduce : public Summation {
 public:
  // For the steps after the holder's last decision, as the member of that rank in `map`.
  AllReduce(Environment& env, Fence fence, const pb::Plan& plan, const ChunkMap& map, uint32_t rank,
            Holder& holder);

  // The member of that rank has dialled this one, and is sent the means that come this way.
  void AddReceiver(LinkId link, uint32_t rank);
  void OnClosed(LinkId link);
  // As in Node.
  Slice Place(const pb::Mean& mean, size_t bytes) { return means_.Place(mean, bytes); }
  void OnMean(const pb::Mean& mean, Slice payload);

  void SumAhead(Step step, std::span<const Draft> drafts) override;
  std::optional<Sum> Advance(Step step) override;
  // Call on every turn.
  void Forward() { means_.Forward(); }

 protected:
  // Returns false to put off summing this member's chunk. It may add to the mean's message.
  virtual bool MaySum(pb::Mean& /*own*/) { return true; }
  virtual void OnNewMean(const pb::Mean& /*mean*/) {}
  // With every mean in, returns whether the sum is whole. It may add to the sum's measure.
  virtual bool Finish(Step /*step*/, pb::Ready& /*ready*/) { return true; }

  Environment& env_;
  Holder& holder_;

 private:
  struct Receiver {
    const RangeSet* needs = nullptr;
    // Of that step, it has been sent so many of `early_runs_` in so many messages, or all.
    Step step{};
    size_t early_runs = 0;
    uint32_t parts = 0;
    bool has_all = false;
  };

  const Slice& OwnMean(Step step);
  // Returns whether this member's own mean of the step is ready.
  bool SumOwnChunk(Step step);
  void SendOwnMean(Step step);
  void Send(LinkId link, const pb::Mean& mean, Range run);

  Fence fence_;
  uint32_t rank_;
  Stripes chunk_;
  bool counts_rows_;
  Sharing sharing_;
  std::map<uint32_t, RangeSet> needs_;  // Of this chunk, by the ranks that get it from here.
  std::vector<uint32_t> row_;           // The ranks to which it relays means.
  std::map<LinkId, Receiver> receivers_;
  MeanInbox means_;

  // By the step's parity. Members read one until they apply its step, and the step after next is
  // not summed before they all have.
  std::array<Slice, 2> own_means_;
  EarlyMean early_;
  // What has left early of the open step's mean, in order and as a whole.
  std::vector<Range> early_runs_;
  RangeSet early_floats_;

  pb::Mean own_;       // Of the last step that it has summed.
  RangeSet needless_;  // Frozen weights that have no gradient in that step.
  pb::Ready reduced_;
  Step step_{};  // The open one.
};

}  // namespace paceline
