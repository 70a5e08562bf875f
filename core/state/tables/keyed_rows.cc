#include "core/state/tables/keyed_rows.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "core/runtime/work.h"

namespace paceline {
namespace {

constexpr int kIndexBits = 8;
constexpr uint64_t kFirstSlabSlots = 16;
// In place of a step, marks a free slot.
constexpr uint64_t kFreed = std::numeric_limits<uint64_t>::max();
// Sweeps in the time that a record takes to expire.
constexpr uint64_t kSweepsPerLife = 4;

size_t IndexOf(uint64_t id) { return Scramble(id) >> (64 - kIndexBits); }
size_t SlabOf(Slot slot) { return std::bit_width(slot / kFirstSlabSlots + 1) - 1; }

}  // namespace

KeyedRows::KeyedRows(Environment& env, const Section& section)
    : RowStore(section), env_(env), indexes_(1 << kIndexBits, Index(0, ById{this}, ById{this})) {}

Slot KeyedRows::Find(uint64_t id, Step step) const {
  const Index& index = indexes_[IndexOf(id)];
  const auto found = index.find(Id{id});
  return found == index.end() || HasExpired(*found, step) ? kNoSlot : *found;
}

void KeyedRows::Prefetch(uint64_t id) const { indexes_[IndexOf(id)].prefetch(Id{id}); }

Slot KeyedRows::Insert(uint64_t id) {
  Index& index = indexes_[IndexOf(id)];
  if (const auto expired = index.find(Id{id}); expired != index.end()) return *expired;
  if (free_.empty()) {
    if (SlabOf(slots_) == slabs_.size()) {
      const uint64_t floats = (kFirstSlabSlots << slabs_.size()) * section().record_floats();
      slabs_.push_back(env_.Allocate(floats * sizeof(float), Sharing::kPrivate));
    }
    free_.push_back(slots_++);
  }
  const uint32_t slot = free_.back();
  free_.pop_back();
  BeforeChange(slot);
  StoreWord(id, Record(slot));
  index.insert(slot);
  return slot;
}

float* KeyedRows::Change(Slot slot, Step now) {
  BeforeChange(slot);
  float* record = Record(slot);
  if (section().evict_after > 0) StoreWord(now, record + kWordFloats);
  return record + section().header_floats();
}

void KeyedRows::Erase(Slot slot) {
  indexes_[IndexOf(IdAt(slot))].erase(static_cast<uint32_t>(slot));
  Change(slot, Step{kFreed});
  free_.push_back(slot);
}

// A table that evicts holds at most what `evict_after` steps touch, so this too follows a step's
// rows and not the table's.
void KeyedRows::Sweep(Step step) {
  if (section().evict_after == 0) return;
  const uint64_t share = std::min(slots_, kSweepsPerLife * slots_ / section().evict_after + 1);
  for (uint64_t i = 0; i < share; ++i) {
    sweeping_ = sweeping_ + 1 < slots_ ? sweeping_ + 1 : 0;
    if (HasExpired(sweeping_, step)) Erase(sweeping_);
  }
}

std::unique_ptr<RowSnapshot> KeyedRows::Freeze(Step step) {
  return std::make_unique<RowSnapshot>(*this, slots_, step);
}

SlotOrder KeyedRows::Order(Step step) const {
  SlotOrder order;
  order.slots.reserve(size());
  for (const Index& index : indexes_) {
    for (const uint32_t slot : index) {
      if (!HasExpired(slot, step)) order.slots.push_back(slot);
    }
    order.run_ends.push_back(order.slots.size());
    CountWork(index.size() * sizeof(Slot));
  }
  return order;
}

uint64_t KeyedRows::Bytes(uint64_t more) const {
  return std::max(slots_, size() + more) *
         (section().record_floats() * sizeof(float) + kIndexBytesPerRecord);
}

void KeyedRows::CopyRecord(Slot slot, float* out) const {
  std::copy_n(Record(slot), section().record_floats(), out);
}

float* KeyedRows::Record(Slot slot) const {
  const size_t slab = SlabOf(slot);
  const uint64_t within = slot + kFirstSlabSlots - (kFirstSlabSlots << slab);
  return slabs_[slab].floats() + within * section().record_floats();
}

bool KeyedRows::HasExpired(Slot slot, Step step) const {
  if (section().evict_after == 0) return false;
  const uint64_t last = LoadWord(Record(slot) + kWordFloats);
  return last <= step && step - last >= section().evict_after;
}

}  // namespace paceline
