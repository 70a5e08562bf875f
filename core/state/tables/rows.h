// The gradients of some rows of each table, as they travel and as they are summed.
//
// In a payload, all tables' ids come first, as 64 bits each, and then all their rows. A table's ids
// are distinct.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "core/base/id_index.h"
#include "core/model/placement.h"
#include "core/runtime/buffer_pool.h"
#include "kernels/mean.h"

namespace paceline {

inline constexpr uint64_t kMaxRowsBytes = uint64_t{1} << 32;  // Of one payload.

using RowCounts = google::protobuf::RepeatedField<uint64_t>;

struct RowList {
  std::span<const uint64_t> ids;
  const float* values = nullptr;
};

// With no counts, it has no rows.
struct PackedRows {
  RowCounts counts;
  Slice payload;
};

class RowFormat {
 public:
  explicit RowFormat(const pb::Declaration& declaration);

  [[nodiscard]] bool Fits(const RowCounts& counts, size_t bytes) const;
  // A list for each table, pointing into the payload.
  [[nodiscard]] absl::StatusOr<std::vector<RowList>> Unpack(const PackedRows& rows) const;
  [[nodiscard]] PackedRows Pack(std::span<const RowList> tables, BufferPool& pool) const {
    return std::move(Split(tables, {}, /*holders=*/1, pool)[0]);
  }
  // Copies each row to the payload of its holder.
  [[nodiscard]] std::vector<PackedRows> Split(std::span<const RowList> tables,
                                              std::span<const TablePlace> places, size_t holders,
                                              BufferPool& pool) const;

  [[nodiscard]] uint64_t width(size_t table) const { return widths_[table]; }

 private:
  // Saturates past the limit.
  [[nodiscard]] uint64_t Bytes(const RowCounts& counts) const;

  std::vector<uint64_t> widths_;
};

// Sums one table's rows over micro-batches, in the order of kernels/mean.h. A micro-batch that
// lacks a row drops out of that row's tree.
class RowSum {
 public:
  struct Term {
    uint32_t micro_batch = 0;
    float weight = 1;
    RowList rows;
  };

  // `terms` ascend by micro-batch.
  void Compute(std::span<const Term> terms, uint64_t width, double total_weight);

  // In no particular order.
  [[nodiscard]] RowList rows() const { return {index_.ids(), values_.data()}; }
  // Of each of those.
  [[nodiscard]] std::span<const double> squares() const { return squares_; }

 private:
  IdIndex index_;
  std::vector<uint32_t> row_of_;      // For each id of each term.
  std::vector<uint32_t> last_terms_;  // The last that has each row.
  std::vector<uint32_t> starts_;
  std::vector<kernels::Term> terms_;
  std::vector<float> values_;
  std::vector<double> squares_;
};

}  // namespace paceline
