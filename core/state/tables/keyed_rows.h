// Records by any 64-bit id.
//
// The index holds only 32-bit slots, and finds an id in its record, so it adds at most 12 bytes to
// each. It is cut by the top of the key into many small hash sets, so that none takes long to grow.
// Records never move.
//
// A record that has expired is gone for all who ask, whenever its slot comes to be freed. So when
// that happens changes nothing.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "core/runtime/node.h"
#include "core/state/tables/row_store.h"

namespace paceline {

// For the index at its emptiest, and for a snapshot's order.
inline constexpr uint64_t kIndexBytesPerRecord = 16;

class KeyedRows final : public RowStore {
 public:
  KeyedRows(Environment& env, const Section& section);

  // Each `step` is the last that was applied.
  [[nodiscard]] Slot Find(uint64_t id, Step step) const;
  void Prefetch(uint64_t id) const;
  [[nodiscard]] const float* Values(Slot slot) const {
    return Record(slot) + section().header_floats();
  }

  // For an id that is not found. Its values may be anything.
  Slot Insert(uint64_t id);
  // Returns the values, for a gradient of step `now`.
  float* Change(Slot slot, Step now);
  void Erase(Slot slot);
  // Frees its share of the expired slots.
  void Sweep(Step step);

  std::unique_ptr<RowSnapshot> Freeze(Step step);

  [[nodiscard]] uint64_t size() const { return slots_ - free_.size(); }
  // With that many more records.
  [[nodiscard]] uint64_t Bytes(uint64_t more) const;

  [[nodiscard]] uint64_t IdAt(Slot slot) const override { return LoadWord(Record(slot)); }
  void CopyRecord(Slot slot, float* out) const override;
  [[nodiscard]] SlotOrder Order(Step step) const override;

 private:
  struct Id {
    uint64_t value;
  };
  // Hashes and compares slots and ids alike.
  struct ById {
    using is_transparent = void;

    size_t operator()(auto key) const { return Scramble(IdOf(key)); }
    bool operator()(auto a, auto b) const { return IdOf(a) == IdOf(b); }
    [[nodiscard]] static uint64_t IdOf(Id id) { return id.value; }
    [[nodiscard]] uint64_t IdOf(uint32_t slot) const { return rows->IdAt(slot); }

    const KeyedRows* rows = nullptr;
  };
  using Index = absl::flat_hash_set<uint32_t, ById, ById>;

  [[nodiscard]] float* Record(Slot slot) const;
  [[nodiscard]] bool HasExpired(Slot slot, Step step) const;

  Environment& env_;
  std::vector<Index> indexes_;
  std::vector<Slice> slabs_;  // Each twice as large as the last.
  uint64_t slots_ = 0;
  std::vector<uint32_t> free_;
  Slot sweeping_ = 0;
};

}  // namespace paceline
