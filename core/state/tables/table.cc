#include "core/state/tables/table.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <vector>

#include "core/base/row_loops.h"
#include "core/model/declaration.h"
#include "core/model/first_row.h"
#include "core/state/tables/keyed_rows.h"
#include "core/state/tables/row_store.h"

namespace paceline {
namespace {

// The layout of a row's values, and their optimizer state at the start.
class RowShape {
 public:
  RowShape(const Section& section, const pb::Hyperparameters& group)
      : width_(section.width),
        floats_(section.value_floats()),
        fresh_(group.algorithm() == pb::Hyperparameters::ALGORITHM_ADAGRAD
                   ? static_cast<float>(group.initial_accumulator_value())
                   : 0) {}

  void ResetState(float* row) const { std::fill(row + width_, row + floats_, fresh_); }

  void Load(const Section& stored, const float* record, bool updated, float* row) const {
    ResetState(row);
    std::copy_n(record + stored.header_floats(), updated ? stored.value_floats() : width_, row);
  }

 private:
  uint64_t width_;
  uint64_t floats_;
  float fresh_;
};

class FixedTable final : public Table, private RowStore {
 public:
  FixedTable(Environment& env, const Section& rows, RowShape shape, uint64_t all_rows,
             const Striping& striping, uint32_t partition)
      : RowStore(rows),
        shape_(shape),
        striping_(striping),
        partition_(partition),
        slots_(striping.Slots(partition, all_rows)),
        memory_(env.Allocate(slots_ * rows.value_floats() * sizeof(float), Sharing::kPrivate)) {}

  void Read(std::span<const uint64_t> ids, Step /*step*/, float* out) const override {
    const uint64_t width = section().width;
    for (size_t i = 0; i < ids.size(); ++i, out += width) {
      if (i + kRowsAhead < ids.size()) {
        if (const float* ahead = Row(striping_.SlotOf(ids[i + kRowsAhead]))) {
          PrefetchRow(ahead, width);
        }
      }
      if (const float* row = Row(striping_.SlotOf(ids[i]))) CopyRow(row, width, out);
    }
  }

  void Touch(std::span<const uint64_t> ids, Step /*step*/, std::span<float*> rows) override {
    for (size_t i = 0; i < ids.size(); ++i) {
      const Slot slot = striping_.SlotOf(ids[i]);
      BeforeChange(slot);
      rows[i] = Row(slot);
    }
  }

  void Load(uint32_t section, const Section& stored, std::span<const float> records,
            bool updated) override {
    for (size_t at = 0; section == 0 && at < records.size(); at += stored.record_floats()) {
      float* row = Row(striping_.SlotOf(LoadWord(&records[at])));
      if (row != nullptr) shape_.Load(stored, &records[at], updated, row);
    }
  }

  Snapshots Freeze(Step step) override {
    return {std::make_unique<RowSnapshot>(static_cast<RowStore&>(*this), slots_, step)};
  }

  [[nodiscard]] TableSize SizeAfter(uint64_t touched) const override {
    return {slots_, memory_.size(), slots_ * section().record_floats() * sizeof(float),
            KeptBytes(touched)};
  }

 private:
  [[nodiscard]] uint64_t IdAt(Slot slot) const override { return striping_.IdAt(partition_, slot); }

  void CopyRecord(Slot slot, float* out) const override {
    StoreWord(IdAt(slot), out);
    std::copy_n(Row(slot), section().value_floats(), out + section().header_floats());
  }

  [[nodiscard]] float* Row(Slot slot) const {
    return slot < slots_ ? memory_.floats() + slot * section().value_floats() : nullptr;
  }

  RowShape shape_;
  Striping striping_;
  uint32_t partition_;
  uint64_t slots_;
  Slice memory_;
};

class KeyedTable final : public Table {
 public:
  KeyedTable(Environment& env, std::span<const Section> sections, RowShape shape,
             const pb::TensorInfo& info, uint64_t seed)
      : shape_(shape),
        width_(Width(info)),
        first_rows_(seed, info.name(), info.deviation()),
        admit_after_(info.admit_after()),
        rows_(env, sections[0]) {
    if (admit_after_ > 1) waiting_.emplace(env, sections[1]);
  }

  void Read(std::span<const uint64_t> ids, Step step, float* out) const override {
    const std::vector<Slot> slots = FindAll(ids, step);
    for (size_t i = 0; i < ids.size(); ++i, out += width_) {
      if (i + kRowsAhead < ids.size() && slots[i + kRowsAhead] != kNoSlot) {
        PrefetchRow(rows_.Values(slots[i + kRowsAhead]), width_);
      }
      if (slots[i] == kNoSlot) {
        first_rows_.Fill(ids[i], {out, width_});
      } else {
        CopyRow(rows_.Values(slots[i]), width_, out);
      }
    }
  }

  void Touch(std::span<const uint64_t> ids, Step step, std::span<float*> rows) override {
    const std::vector<Slot> slots = FindAll(ids, step);
    for (size_t i = 0; i < ids.size(); ++i) {
      if (slots[i] != kNoSlot) {
        rows[i] = rows_.Change(slots[i], Next(step));
      } else if (Admit(ids[i], step)) {
        rows[i] = rows_.Change(rows_.Insert(ids[i]), Next(step));
        first_rows_.Fill(ids[i], {rows[i], width_});
        shape_.ResetState(rows[i]);
      } else {
        rows[i] = nullptr;
      }
    }
  }

  void AfterStep(Step step) override {
    rows_.Sweep(step);
    if (waiting_) waiting_->Sweep(step);
  }

  void Load(uint32_t section, const Section& stored, std::span<const float> records,
            bool updated) override {
    if (section > 0 && !waiting_) return;
    KeyedRows& store = section == 0 ? rows_ : *waiting_;
    for (size_t at = 0; at < records.size(); at += stored.record_floats()) {
      const float* record = &records[at];
      const Step last{stored.evict_after > 0 ? LoadWord(record + kWordFloats) : 0};
      float* values = store.Change(store.Insert(LoadWord(record)), last);
      if (section == 0) {
        shape_.Load(stored, record, updated, values);
      } else {
        std::memcpy(values, record + stored.header_floats(), sizeof(uint32_t));
      }
    }
  }

  Snapshots Freeze(Step step) override {
    return {rows_.Freeze(step), waiting_ ? waiting_->Freeze(step) : nullptr};
  }

  [[nodiscard]] TableSize SizeAfter(uint64_t touched) const override {
    TableSize size{.rows = rows_.size()};
    for (const KeyedRows* store : {&rows_, waiting_ ? &*waiting_ : nullptr}) {
      if (store == nullptr) continue;
      size.bytes += store->Bytes(touched);
      size.stored_bytes +=
          (store->size() + touched) * store->section().record_floats() * sizeof(float);
      size.kept_bytes += store->KeptBytes(touched);
    }
    return size;
  }

 private:
  [[nodiscard]] std::vector<Slot> FindAll(std::span<const uint64_t> ids, Step step) const {
    std::vector<Slot> slots(ids.size());
    for (size_t i = 0; i < ids.size(); ++i) {
      if (i + kRowsAhead < ids.size()) rows_.Prefetch(ids[i + kRowsAhead]);
      slots[i] = rows_.Find(ids[i], step);
    }
    return slots;
  }

  // Counts the next step's gradient for an id that has no row.
  bool Admit(uint64_t id, Step step) {
    if (!waiting_) return true;
    const Slot slot = waiting_->Find(id, step);
    uint32_t count = 0;
    if (slot != kNoSlot) std::memcpy(&count, waiting_->Values(slot), sizeof count);
    if (++count >= admit_after_) {
      waiting_->Erase(slot);
      return true;
    }
    float* stored = waiting_->Change(slot != kNoSlot ? slot : waiting_->Insert(id), Next(step));
    std::memcpy(stored, &count, sizeof count);
    return false;
  }

  RowShape shape_;
  uint64_t width_;
  FirstRows first_rows_;
  uint32_t admit_after_;
  KeyedRows rows_;
  std::optional<KeyedRows> waiting_;
};

}  // namespace

std::unique_ptr<Table> Table::Make(Environment& env, const pb::Plan& plan,
                                   std::span<const Section> sections, const Striping& striping,
                                   uint32_t partition) {
  const pb::TensorInfo& info = InfoOf(plan.declaration(), sections[0].tensor);
  const RowShape shape(sections[0], GroupOf(plan.declaration().groups(), info));
  if (IsKeyed(info)) {
    return std::make_unique<KeyedTable>(env, sections, shape, info, plan.spec().seed());
  }
  return std::make_unique<FixedTable>(env, sections[0], shape, info.shape(0), striping, partition);
}

}  // namespace paceline
