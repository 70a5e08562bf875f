#include "core/state/tables/row_store.h"

#include <algorithm>
#include <span>
#include <utility>

namespace paceline {
namespace {

// Large enough that the allocator gives a page back to the system.
constexpr uint64_t kKeptPageFloats = 1 << 18;

}  // namespace

uint64_t RowStore::KeptBytes(uint64_t changes) const {
  uint64_t records = 0;
  for (const RowSnapshot* snapshot : snapshots_) records += snapshot->kept_.size() + changes;
  return records * (section_.record_floats() * sizeof(float) + kKeptEntryBytes);
}

RowSnapshot::RowSnapshot(RowStore& store, uint64_t slots, Step step)
    : store_(store), slots_(slots), step_(step) {
  store_.snapshots_.push_back(this);
}

RowSnapshot::~RowSnapshot() { std::erase(store_.snapshots_, this); }

void RowSnapshot::Read(Range records, float* out) {
  while (sorted_runs_ < order_.run_ends.size() &&
         (sorted_runs_ == 0 || order_.run_ends[sorted_runs_ - 1] < records.end)) {
    SortNextRun();
  }
  const uint64_t floats = store_.section().record_floats();
  for (uint64_t i = records.begin; i < records.end; ++i, out += floats) {
    const Slot slot = order_.run_ends.empty() ? i : order_.slots[i];
    if (const float* kept = Kept(slot)) {
      std::copy_n(kept, floats, out);
    } else {
      store_.CopyRecord(slot, out);
    }
  }
}

void RowSnapshot::Keep(Slot slot) {
  if (slot >= slots_) return;
  const float*& kept = kept_[slot];
  if (kept != nullptr) return;
  const uint64_t floats = store_.section().record_floats();
  if (pages_.empty() || pages_.back().capacity() - pages_.back().size() < floats) {
    pages_.emplace_back().reserve(std::max(kKeptPageFloats, floats));
  }
  std::vector<float>& page = pages_.back();
  page.resize(page.size() + floats);
  float* record = &page[page.size() - floats];
  store_.CopyRecord(slot, record);
  kept = record;
}

const float* RowSnapshot::Kept(Slot slot) const {
  const auto found = kept_.find(slot);
  return found == kept_.end() ? nullptr : found->second;
}

void RowSnapshot::SortNextRun() {
  const uint64_t begin = sorted_runs_ == 0 ? 0 : order_.run_ends[sorted_runs_ - 1];
  const std::span run =
      std::span(order_.slots).subspan(begin, order_.run_ends[sorted_runs_++] - begin);
  std::vector<std::pair<uint64_t, uint32_t>> keyed;
  keyed.reserve(run.size());
  for (const uint32_t slot : run) {
    const float* kept = Kept(slot);
    keyed.emplace_back(store_.section().Key(kept != nullptr ? LoadWord(kept) : store_.IdAt(slot)),
                       slot);
  }
  std::ranges::sort(keyed);
  std::ranges::transform(keyed, run.begin(), [](const auto& entry) { return entry.second; });
}

}  // namespace paceline
