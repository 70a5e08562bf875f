// The memory that a worker shares with one trainer. It outlives the trainer's processes, since
// holders may still be reading the gradients of one that has died.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "core/runtime/background.h"
#include "core/runtime/buffer_pool.h"
#include "core/runtime/node.h"

namespace paceline {

class TrainerMemory {
 public:
  explicit TrainerMemory(Environment& env)
      : env_(env), gradients_(env, Sharing::kShared), discarding_(env) {}

  // Has the trainer on that link map whichever chunks of the weights it has not yet.
  void MapWeights(LinkId trainer, std::span<const Slice> chunks);
  void OnExit() { mapped_.clear(); }

  // A buffer for a micro-batch. The outbox keeps a gradient for as long as a holder may read it.
  Slice LendGradient(size_t bytes);
  // Call before each. A trainer that once stood in for others does not keep the memory for that.
  void ReleaseSurplus(Step step);

  // The place for rows that the trainer looks up, within rows().
  Slice PlaceRows(Range place);
  [[nodiscard]] const Slice& rows() const { return rows_; }

 private:
  Environment& env_;
  std::vector<Slice> mapped_;
  BufferPool gradients_;
  Slice rows_;
  bool is_large_ = false;
  Step step_{};
  std::vector<Slice> surplus_;
  Background<> discarding_;
};

}  // namespace paceline
