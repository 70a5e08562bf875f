// One section of a table in memory, and snapshots of it as it was at some step.
//
// A snapshot copies nothing at first. While it lives, the store hands it each record that is about
// to change, so a checkpoint costs memory and time by what is trained meanwhile, not by the table.
#pragma once

#include <cstdint>
#include <deque>
#include <limits>
#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/base/types.h"
#include "core/model/contents.h"

namespace paceline {

// Where a store keeps a record.
using Slot = uint64_t;
inline constexpr Slot kNoSlot = std::numeric_limits<Slot>::max();

// What a snapshot needs beside each record that it keeps.
inline constexpr uint64_t kKeptEntryBytes = 40;

class RowSnapshot;

// The slots of a store's records, cut into runs at `run_ends`. Each run's keys are below the next
// one's. With no runs, every slot has a record, and their keys ascend.
struct SlotOrder {
  std::vector<uint32_t> slots;
  std::vector<uint64_t> run_ends;
};

class RowStore {
 public:
  RowStore(const RowStore&) = delete;
  RowStore& operator=(const RowStore&) = delete;
  virtual ~RowStore() = default;

  [[nodiscard]] virtual uint64_t IdAt(Slot slot) const = 0;
  virtual void CopyRecord(Slot slot, float* out) const = 0;
  // Of the records that it has after that step, which is the last that was applied.
  [[nodiscard]] virtual SlotOrder Order(Step /*step*/) const { return {}; }

  [[nodiscard]] const Section& section() const { return section_; }
  // What its snapshots would hold if that many more records changed.
  [[nodiscard]] uint64_t KeptBytes(uint64_t changes) const;

 protected:
  explicit RowStore(const Section& section) : section_(section) {}
  void BeforeChange(Slot slot);

 private:
  friend class RowSnapshot;

  Section section_;
  std::vector<RowSnapshot*> snapshots_;
};

// It must not outlive its store.
class RowSnapshot {
 public:
  // Of slots 0 to `slots` - 1, as they are after `step`.
  RowSnapshot(RowStore& store, uint64_t slots, Step step);
  RowSnapshot(const RowSnapshot&) = delete;
  RowSnapshot& operator=(const RowSnapshot&) = delete;
  ~RowSnapshot();

  [[nodiscard]] uint64_t slots() const { return slots_; }
  // Finds its records, which must happen before the store changes. That only reads the store, so it
  // may run beside lookups. The rest needs it.
  void List() { order_ = store_.Order(step_); }

  [[nodiscard]] uint64_t size() const {
    return order_.run_ends.empty() ? slots_ : order_.slots.size();
  }
  // By ascending key.
  void Read(Range records, float* out);

 private:
  friend class RowStore;

  void Keep(Slot slot);
  [[nodiscard]] const float* Kept(Slot slot) const;
  void SortNextRun();

  RowStore& store_;
  uint64_t slots_;
  Step step_;
  SlotOrder order_;  // A run is sorted when it is first read.
  size_t sorted_runs_ = 0;
  absl::flat_hash_map<Slot, const float*> kept_;
  std::deque<std::vector<float>> pages_;
};

inline void RowStore::BeforeChange(Slot slot) {
  for (RowSnapshot* snapshot : snapshots_) snapshot->Keep(slot);
}

}  // namespace paceline
