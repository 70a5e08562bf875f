#include "core/checkpoint/shard_snapshot.h"

#include <algorithm>
#include <utility>

#include "core/checkpoint/download.h"
#include "core/model/carried.h"
#include "core/runtime/work.h"
#include "core/state/tables/row_store.h"

namespace paceline {

ShardSnapshot::ShardSnapshot(Environment& env, Shard& shard, const SnapshotScope& scope,
                             std::vector<Slice> own_state, const Slice& memory,
                             const std::optional<RangeSet>& late)
    : env_(env),
      shard_(shard),
      weights_(memory.empty() ? scope.floats : scope.floats - shard.frozen()),
      awaits_trainer_(late.has_value()),
      capturing_(env) {
  snapshot_.set_step(shard.step());
  snapshot_.mutable_updates()->Assign(shard.updates().begin(), shard.updates().end());
  snapshot_.set_arrays(Arrays(shard.declaration()));
  scope.floats.WriteBounds(*snapshot_.mutable_share());
  const RangeSet at_hand = weights_ - late.value_or(RangeSet());
  for (const Array& array : Contents(shard.declaration(), snapshot_, at_hand, scope.floats)) {
    if (array.number >= kCarriedArray) break;
    runs_.push_back({array.number, array.floats, shard.At(array.number, array.floats)});
  }
  const std::vector<Slice> carried = scope.rest ? shard.carried() : std::vector<Slice>();
  if (!std::ranges::all_of(carried, &Slice::empty)) {
    for (const Slice& state : carried) snapshot_.add_carried_bytes(state.size());
    carried_ = AllocateCarried(env, CarriedFloats(snapshot_.carried_bytes()) * sizeof(float));
  }
  for (const Range run : shard.batches().missing()) {
    snapshot_.add_missing(run.begin);
    snapshot_.add_missing(run.end);
  }
  for (Slice& piece : own_state) AddOwnState(std::move(piece));

  uint64_t bytes = carried_.size();
  for (const Run& run : runs_) bytes += memory.empty() ? 0 : run.values.size();
  for (const std::unique_ptr<Table>& table : shard.tables()) {
    for (std::unique_ptr<RowSnapshot>& section :
         table&& scope.rest ? table->Freeze(shard.step()) : Table::Snapshots()) {
      if (section) bytes += section->slots() * sizeof(Slot);
      sections_.push_back(std::move(section));
    }
  }
  capturing_.Start(bytes, [this, memory, carried] { Capture(memory, carried); });
}

ShardSnapshot::~ShardSnapshot() = default;

bool ShardSnapshot::Complete() {
  if (!capturing_.Take()) return whole();
  for (const auto& section : sections_) snapshot_.add_records(section ? section->size() : 0);
  contents_ = ListContents();
  return true;
}

// The shard does not learn that a tensor has thawed, since it keeps the old values.
void ShardSnapshot::Supply(std::span<const TensorRecord> records) {
  const Layout& layout = shard_.layout();
  for (const TensorRecord& record : records) {
    if (record.array != 0) {
      AddOwnState(record.whole);
    } else if (!record.data.empty()) {
      const Range floats = layout.tensors()[record.tensor];
      late_weights_.push_back({0, floats, record.whole.Sub(kRecordUnitBytes, floats.bytes())});
      if (!weights_.Contains(floats)) snapshot_.set_updates(static_cast<int>(record.tensor), 1);
    }
  }
  weights_ = RangeSet::FromBounds(snapshot_.share()) - FrozenIn(shard_.declaration(), snapshot_);
  contents_ = ListContents();
  awaits_trainer_ = false;
}

void ShardSnapshot::AddOwnState(Slice piece) {
  snapshot_.set_own_state_bytes(snapshot_.own_state_bytes() + piece.size());
  own_state_.push_back(std::move(piece));
}

void ShardSnapshot::Serve(LinkId link, Fence fence, const pb::Extent& extent) {
  if (FindArray(contents_, extent) == nullptr || extent.step() != snapshot_.step()) return;
  pb::Message message = fence.Stamp();
  *message.mutable_fetched() = extent;
  env_.Send(link, message, Read(extent));
}

void ShardSnapshot::Capture(const Slice& memory, const std::vector<Slice>& carried) {
  for (size_t i = 0, offset = 0; i < runs_.size() && !memory.empty(); ++i) {
    const Slice copy = memory.Sub(offset, runs_[i].values.size());
    CopyBytes(runs_[i].values.bytes(), copy.bytes().data());
    offset += copy.size();
    runs_[i].values = copy;
  }
  PackCarried(carried, carried_);
  for (const auto& section : sections_) {
    if (section) section->List();
  }
}

std::vector<Array> ShardSnapshot::ListContents() const {
  return Contents(shard_.declaration(), snapshot_, weights_,
                  RangeSet::FromBounds(snapshot_.share()));
}

// A trainer's memory is never passed on, since its receiver would free it.
Slice ShardSnapshot::ReadFlat(uint32_t array, Range floats) const {
  const auto part_of = [](const Run& run, Range part) {
    return run.values.Floats({part.begin - run.floats.begin, part.end - run.floats.begin});
  };
  for (const Run& run : runs_) {
    if (run.array == array && run.floats.Contains(floats)) return part_of(run, floats);
  }
  Slice joined = HeapSlice(floats.bytes());
  std::ranges::fill(joined.bytes(), std::byte{});
  for (const std::vector<Run>* runs : {&runs_, &late_weights_}) {
    for (const Run& run : *runs) {
      const Range part = run.floats.Intersect(floats);
      if (run.array != array || part.empty()) continue;
      std::copy_n(part_of(run, part).floats(), part.size(),
                  joined.floats() + (part.begin - floats.begin));
    }
  }
  return joined;
}

Slice ShardSnapshot::Read(const pb::Extent& extent) {
  const Array& array = *FindArray(contents_, extent);
  const Range floats = RangeOf(extent);
  if (array.number < kCarriedArray) return ReadFlat(array.number, floats);
  if (array.number == kCarriedArray) return carried_.Floats(floats);

  const Slice transfer = HeapSlice(floats.bytes());
  if (array.number == kOwnStateArray) {
    const Range wanted{floats.begin * sizeof(float), floats.end * sizeof(float)};
    uint64_t begin = 0;
    for (const Slice& piece : own_state_) {
      if (const Range part = wanted.Intersect({begin, begin + piece.size()}); !part.empty()) {
        std::ranges::copy(piece.bytes().subspan(part.begin - begin, part.size()),
                          &transfer.bytes()[part.begin - wanted.begin]);
      }
      begin += piece.size();
    }
  } else {
    sections_[array.number - kFirstSectionArray]->Read(
        {floats.begin / array.unit, floats.end / array.unit}, transfer.floats());
  }
  return transfer;
}

}  // namespace paceline
