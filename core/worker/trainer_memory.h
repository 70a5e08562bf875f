// The memory that a worker shares with one trainer. It outlives the trainer's processes, since
// holders may still be reading the gradients of one that has died.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "core/runtime/background.h"
#include "core/runtime/node.h"

namespace paceline {

class TrainerMemory {
 public:
  explicit TrainerMemory(Environment& env) : env_(env), copying_(env) {}

  // Has the trainer on that link map whichever chunks of the weights it has not yet.
  void MapWeights(LinkId trainer, std::span<const Slice> chunks);
  void OnExit() { mapped_.clear(); }

  // A buffer that no holder reads once the step before `step` has been applied.
  Slice GradientFor(Step step, size_t bytes);
  // Holders may read that buffer until they have all applied `step`.
  void Lend(const Slice& gradient, Step step);
  void OnRollback();

  // The place for rows that the trainer looks up, within rows().
  Slice PlaceRows(Range place);
  [[nodiscard]] const Slice& rows() const { return rows_; }

  // Copies what the trainer has `saved` in its own memory. Call again until it returns the copy.
  // With nothing to copy, it only drops an earlier copy.
  std::optional<Slice> CopyOf(const Slice& saved);

 private:
  struct GradientBuffer {
    Slice memory;
    Step lent_for{};
  };

  Environment& env_;
  std::vector<Slice> mapped_;
  std::vector<GradientBuffer> gradients_;
  Slice rows_;
  Background<std::pair<Slice, Slice>> copying_;  // Yields the original and the copy.
};

}  // namespace paceline
