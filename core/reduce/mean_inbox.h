// Gathers the means of a step's chunks in one member. A relay also passes those of its columns on
// to its row, part by part as they come.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "core/membership/chunk_map.h"
#include "core/runtime/buffer_pool.h"
#include "core/state/shard.h"

namespace paceline {

class MeanInbox {
 public:
  // For the steps after `start`, in the member of that rank. Keeps the reference.
  MeanInbox(Environment& env, Fence fence, const ChunkMap& map, uint32_t rank, const Shard& shard,
            Step start);

  // As in Node. OnMean() returns whether that part has made its chunk's mean whole.
  Slice Place(const pb::Mean& mean, size_t bytes);
  bool OnMean(const pb::Mean& mean, Slice payload);

  [[nodiscard]] bool HasAll(Step step) const;
  // Needs HasAll(). It takes no more of that step.
  std::vector<Floats> Take(Step step);

  // That link is to a member of the row.
  void AddFollower(LinkId link) { followers_.try_emplace(link); }
  void OnClosed(LinkId link) { followers_.erase(link); }
  void Forward();

 private:
  struct Source {
    Range chunk;
    bool is_relayed = false;
  };
  struct Mean {
    [[nodiscard]] bool whole() const { return parts > 0 && runs.size() == parts; }

    uint32_t parts = 0;
    std::map<uint64_t, Slice> runs;  // By where they begin.
    bool is_made_again = false;      // No early part counts.
  };
  struct Arrivals {
    Slice landing;  // As long as the shard's arrays, for what does not come in shared memory.
    std::map<uint32_t, Mean> means;  // By rank.
    size_t whole = 0;
  };

  // The mean that awaits that part, or null.
  Mean* Awaiting(const pb::Mean& part, size_t bytes);

  Environment& env_;
  Fence fence_;
  const Shard& shard_;
  Step taken_;
  std::map<uint32_t, Source> sources_;  // By rank.
  BufferPool landings_;
  // For the open step, and for the next if others have applied a step that this member has not.
  std::map<Step, Arrivals> steps_;

  // Of the latest step, in the order of their coming.
  std::vector<std::pair<pb::Message, Slice>> relayed_;
  Step relayed_step_{};
  std::map<LinkId, size_t> followers_;  // With how many of those each has been sent.
};

}  // namespace paceline
