// One partition of a table: its rows, each beside its optimizer state.
//
// What it holds after a step depends on the gradients alone, and not on the order of their rows or
// on how the table is split. Reading changes nothing.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>

#include "core/model/contents.h"
#include "core/model/placement.h"
#include "core/runtime/node.h"
#include "core/state/tables/row_store.h"

namespace paceline {

struct TableSize {
  uint64_t rows = 0;
  uint64_t bytes = 0;
  uint64_t stored_bytes = 0;  // In a checkpoint.
  uint64_t kept_bytes = 0;    // By its snapshots.
};

class Table {
 public:
  // By section. The second may be null.
  using Snapshots = std::array<std::unique_ptr<RowSnapshot>, kSectionsPerTable>;

  // `sections` are the table's own, with all arrays.
  static std::unique_ptr<Table> Make(Environment& env, const pb::Plan& plan,
                                     std::span<const Section> sections, const Striping& striping,
                                     uint32_t partition);
  virtual ~Table() = default;

  // Each `step` is the last that was applied. An id that belongs elsewhere has no place here, and
  // can do no harm.
  virtual void Read(std::span<const uint64_t> ids, Step step, float* out) const = 0;
  // Says where the next step is to update each id's row, or null if that is not admitted yet.
  virtual void Touch(std::span<const uint64_t> ids, Step step, std::span<float*> rows) = 0;
  virtual void AfterStep(Step /*step*/) {}

  // Takes in records of its section `section`, laid out as `stored`. Unless the table has been
  // `updated`, their optimizer state is as at the start.
  virtual void Load(uint32_t section, const Section& stored, std::span<const float> records,
                    bool updated) = 0;
  virtual Snapshots Freeze(Step step) = 0;

  // At the most, once that many ids have been touched.
  [[nodiscard]] virtual TableSize SizeAfter(uint64_t touched) const = 0;
};

}  // namespace paceline
