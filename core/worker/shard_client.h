// A worker's links to one generation's servers: keeps their weights fresh, and gets each gradient
// to all of them.
#pragma once

#include <deque>
#include <optional>
#include <span>
#include <vector>

#include "core/node/dialer.h"
#include "core/node/node.h"
#include "core/step/outbox.h"

namespace paceline {

class ShardClient {
 public:
  ShardClient(Environment& env, Fence fence, const pb::Plan& plan);

  // Which server that link leads to.
  [[nodiscard]] std::optional<size_t> Find(LinkId link) const;
  Slice Place(size_t server, const pb::Weights& weights, size_t bytes);
  void OnWeights(size_t server, const pb::Weights& weights, Slice payload);
  void OnClosed(size_t server);

  // Dials, pulls and pushes. Returns when to call again.
  Time Advance(const pb::Plan& plan, Outbox& outbox);

  // The step whose weights this worker holds from every server, unless it is between two. If pushes
  // count as they come, it pulls only where a loop ends, and this is the oldest.
  [[nodiscard]] std::optional<Step> step() const;
  // The latest step that any server is known to have applied.
  [[nodiscard]] Step newest() const { return newest_; }
  // By server.
  [[nodiscard]] std::span<const Slice> weights() const { return weights_; }
  // The first server that has sent no weights on its current link.
  [[nodiscard]] std::optional<size_t> Unreached() const;
  [[nodiscard]] bool CopiesGradients() const;

  Dialer& dialer(size_t server) { return shards_[server].dialer; }

 private:
  struct Shard {
    Shard(Environment& env, const pb::Endpoints& peer, pb::Transport transport)
        : dialer(env, peer, transport) {}

    Dialer dialer;
    Outbox::Route route;
    Slice landing;  // For weights that do not come in shared memory.
    // Of the current link.
    std::optional<Step> step;
    bool pulling = false;
  };

  // If the server may send these weights, takes note of their step.
  bool Accept(const Shard& shard, Step step, size_t bytes);

  Environment& env_;
  Fence fence_;
  bool runs_free_;
  std::deque<Shard> shards_;
  std::vector<Slice> weights_;
  Step newest_{};
};

}  // namespace paceline
