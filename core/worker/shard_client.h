// A worker's links to one generation's shards: keeps the weights fresh, and gets each gradient to
// every shard, again if a link breaks.
#pragma once

#include <deque>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/node/dialer.h"
#include "core/node/node.h"

namespace paceline {

class ShardClient {
 public:
  ShardClient(Environment& env, Fence fence, const pb::Plan& plan);

  Slice Place(LinkId link, const pb::Weights& weights, size_t bytes);
  void OnWeights(LinkId link, const pb::Weights& weights, Slice payload);
  // Returns whether the link was one of these.
  bool OnClosed(LinkId link);

  // Keeps the gradient until its step is over. `gradient` covers the whole model.
  void Push(pb::Push push, Slice gradient);
  [[nodiscard]] bool HasPushed(Step step, MicroBatch micro_batch) const;

  // Dials, pulls and pushes. Returns when to call again.
  Time Advance();

  // The step whose weights this worker holds from every shard, unless it is between two.
  [[nodiscard]] std::optional<Step> step() const;
  // The latest step that any shard is known to have applied. Work on it or before it is stale.
  [[nodiscard]] Step newest() const { return newest_; }
  // By shard.
  [[nodiscard]] std::span<const Slice> weights() const { return weights_; }
  // The first shard that has sent no weights on its current link.
  [[nodiscard]] std::optional<size_t> Unreached() const;

  [[nodiscard]] Fence fence() const { return fence_; }
  Dialer& lead() { return shards_.front().dialer; }

 private:
  struct Shard {
    Shard(Environment& env, const pb::Endpoints& peer, pb::Transport transport, Range floats)
        : dialer(env, peer, transport), range(floats) {}

    Dialer dialer;
    Range range;
    Slice landing;  // For weights that do not come in shared memory.
    // Of the current link.
    std::optional<Step> step;
    bool pulling = false;
    size_t pushed = 0;
  };
  struct Gradient {
    pb::Push push;
    Slice memory;
  };

  // The shard that awaits these weights on this link.
  [[nodiscard]] std::optional<size_t> Expecting(LinkId link, Step step, size_t bytes) const;
  void Learn(Step step);

  Environment& env_;
  Fence fence_;
  std::deque<Shard> shards_;
  std::vector<Slice> weights_;
  Step newest_{};
  std::vector<Gradient> gradients_;  // All for the step after newest_.
};

}  // namespace paceline
