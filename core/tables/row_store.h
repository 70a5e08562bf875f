// One section of a table in memory, and images of it as it was at some step.
//
// An image copies nothing at first. While it lives, the store hands it each record that is about to
// change, so a checkpoint costs memory and time by what is trained meanwhile, not by the table.
#pragma once

#include <cstdint>
#include <deque>
#include <limits>
#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/model/contents.h"

namespace paceline {

// Where a store keeps a record.
using Slot = uint64_t;
inline constexpr Slot kNoSlot = std::numeric_limits<Slot>::max();

// What an image needs beside each record that it keeps.
inline constexpr uint64_t kKeptEntryBytes = 40;

class RowImage;

class RowStore {
 public:
  RowStore(const RowStore&) = delete;
  RowStore& operator=(const RowStore&) = delete;
  virtual ~RowStore() = default;

  [[nodiscard]] virtual uint64_t IdAt(Slot slot) const = 0;
  virtual void CopyRecord(Slot slot, float* out) const = 0;

  [[nodiscard]] const Section& section() const { return section_; }
  // What its images would hold if that many more records changed.
  [[nodiscard]] uint64_t KeptBytes(uint64_t changes) const;

 protected:
  explicit RowStore(const Section& section) : section_(section) {}
  void BeforeChange(Slot slot);

 private:
  friend class RowImage;

  Section section_;
  std::vector<RowImage*> images_;
};

// It must not outlive its store.
class RowImage {
 public:
  // Of slots 0 to `slots` - 1, whose keys ascend.
  RowImage(RowStore& store, uint64_t slots);
  // Of the slots in `order`, all below `slots`. That is cut into runs at `run_ends`, and each run's
  // keys are below the next one's. A run is sorted when it is first read.
  RowImage(RowStore& store, uint64_t slots, std::vector<uint32_t> order,
           std::vector<uint64_t> run_ends);
  RowImage(const RowImage&) = delete;
  RowImage& operator=(const RowImage&) = delete;
  ~RowImage();

  [[nodiscard]] uint64_t size() const { return run_ends_.empty() ? slots_ : order_.size(); }
  // By ascending key.
  void Read(Range records, float* out);

 private:
  friend class RowStore;

  void Keep(Slot slot);
  [[nodiscard]] const float* Kept(Slot slot) const;
  void SortNextRun();

  RowStore& store_;
  uint64_t slots_;
  std::vector<uint32_t> order_;
  std::vector<uint64_t> run_ends_;
  size_t sorted_runs_ = 0;
  absl::flat_hash_map<Slot, const float*> kept_;
  std::deque<std::vector<float>> pages_;
};

inline void RowStore::BeforeChange(Slot slot) {
  for (RowImage* image : images_) image->Keep(slot);
}

}  // namespace paceline
