// A model as a list of typed segments in one flat array, which is cut into chunks.
//
// A parameter takes a float for each element, and any other tensor as many as hold its bytes. A
// table takes none, except in the initial arrays, where those of a fixed size follow all else.
//
// Weights, gradients and each array of optimizer state share one layout. It follows from the
// declaration alone, so checkpoints and norms never depend on who holds which chunk.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "core/base/range_set.h"
#include "core/base/types.h"
#include "core/model/blocks.h"
#include "proto/model.pb.h"

namespace paceline {

// The floats of one tensor, and what a step does to them.
struct Segment {
  enum class Kind : uint8_t {
    kTrained,  // An optimizer applies its gradient.
    kFrozen,   // It keeps its initial value.
    kBuffer,   // Micro-batches send new values where a gradient would be.
  };

  uint32_t tensor = 0;
  Range floats;
  Kind kind = Kind::kTrained;
  pb::TensorInfo::Dtype dtype = pb::TensorInfo::DTYPE_F32;
  pb::TensorInfo::Merge merge = pb::TensorInfo::MERGE_MEAN;
  bool shared = false;     // A buffer that trainers with weights of their own take from each other.
  bool on_device = false;  // Trainers' devices sum its gradient and update it.
  bool starts_frozen = false;
};

class Layout {
 public:
  // The declaration must be valid.
  explicit Layout(const pb::Declaration& declaration);

  // The length of a flat array: a whole number of blocks, and at least one.
  [[nodiscard]] uint64_t floats() const { return floats_; }
  [[nodiscard]] uint64_t bytes() const { return floats_ * sizeof(float); }
  // By tensor. A table's range is empty.
  [[nodiscard]] const std::vector<Range>& tensors() const { return tensors_; }
  // In order. None is empty.
  [[nodiscard]] std::span<const Segment> segments() const { return segments_; }
  // The segments that overlap `range`. The first and the last may reach beyond it.
  [[nodiscard]] std::span<const Segment> SegmentsIn(Range range) const;

  // Which of the tensors are tables. A table's own number is its place here.
  [[nodiscard]] const std::vector<uint32_t>& tables() const { return tables_; }
  [[nodiscard]] uint64_t initial_floats() const { return initial_floats_; }
  // Where each tensor begins in the initial arrays.
  [[nodiscard]] const std::vector<uint64_t>& initial_offsets() const { return initial_offsets_; }

  // The blocks whose gradients pass through workers: all, unless the first segments are on devices.
  [[nodiscard]] Range hosted() const { return {first_hosted_, floats_}; }
  // The first blocks, if trainers are replicas and call on holders to update those.
  [[nodiscard]] Range served() const { return {0, served_floats_}; }
  // The parameters after those, which replicas update by themselves.
  [[nodiscard]] Range own() const { return {served_floats_, std::max(served_floats_, own_end_)}; }
  // The floats that have optimizer state in flat arrays.
  [[nodiscard]] Range stateful() const { return replicated_ ? served() : Range{0, floats_}; }
  // Cuts hosted(), from that block on, into chunks with as many floats each that do not start
  // frozen.
  [[nodiscard]] std::vector<Range> Chunks(size_t count, uint64_t from = 0) const;
  // Cuts those blocks into up to so many pieces, in the order in which a trainer is likely to read
  // them: the buffers, and then the model from its start.
  [[nodiscard]] std::vector<RangeSet> InOrderOfUse(Range floats, size_t count) const;
  // Cuts own() as Chunks() does, but only between tensors.
  [[nodiscard]] std::vector<Range> OwnChunks(size_t count) const;
  // The floats whose optimizer state goes with each chunk: OwnChunks() in own(), and else Chunks().
  [[nodiscard]] std::vector<RangeSet> StateChunks(size_t count) const;
  // The tensors of own() that begin within those floats.
  [[nodiscard]] std::vector<uint32_t> OwnTensorsIn(const RangeSet& floats) const;

  // The floats of the segments that pass the test, each with the padding after it.
  [[nodiscard]] RangeSet Select(const std::function<bool(const Segment&)>& test) const;
  // Those that start frozen and, by each tensor's count of `updates`, still are. They have their
  // initial values, and no optimizer state.
  [[nodiscard]] RangeSet Frozen(std::span<const uint64_t> updates) const;
  [[nodiscard]] bool has_frozen() const { return has_frozen_; }

 private:
  std::vector<Range> tensors_;
  std::vector<Segment> segments_;
  uint64_t floats_ = 0;
  bool has_frozen_ = false;
  uint64_t first_hosted_ = 0;
  bool replicated_;
  uint64_t served_floats_ = 0;
  uint64_t own_end_ = 0;
  std::vector<uint32_t> tables_;
  std::vector<uint64_t> initial_offsets_;
  uint64_t initial_floats_ = 0;
};

// Into how many pieces to cut work on so many bytes, for a trainer to begin with the first.
inline size_t PiecesFor(uint64_t bytes, uint64_t loop_bytes) {
  return std::clamp<uint64_t>(bytes / std::max<uint64_t>(loop_bytes, 1), 1, 16);
}

// Cuts whole blocks into chunks whose lengths differ by at most one block. Some may be empty.
std::vector<Range> CutIntoChunks(Range floats, size_t count);

}  // namespace paceline
