#include "core/checkpoint/shard_snapshot.h"

#include <algorithm>
#include <utility>

#include "core/checkpoint/download.h"
#include "core/model/carried.h"
#include "core/runtime/work.h"
#include "core/state/tables/row_store.h"

namespace paceline {

ShardSnapshot::ShardSnapshot(Environment& env, Shard& shard, const SnapshotScope& scope,
                             std::vector<Slice> own_state, const Slice& memory)
    : env_(env),
      shard_(shard),
      weights_(memory.empty() ? scope.floats : scope.floats - shard.frozen()),
      own_state_(std::move(own_state)),
      capturing_(env) {
  snapshot_.set_step(shard.step());
  snapshot_.mutable_updates()->Assign(shard.updates().begin(), shard.updates().end());
  snapshot_.set_arrays(Arrays(shard.declaration()));
  scope.floats.WriteBounds(*snapshot_.mutable_share());
  for (const Array& array : ListContents()) {
    if (array.number < kCarriedArray) runs_.push_back(shard.At(array.number, array.floats));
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
  for (const Slice& piece : own_state_) {
    snapshot_.set_own_state_bytes(snapshot_.own_state_bytes() + piece.size());
  }

  uint64_t bytes =
      (memory.empty() ? 0 : shard.arrays().size() * weights_.bytes()) + carried_.size();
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

void ShardSnapshot::Serve(LinkId link, Fence fence, const pb::Extent& extent) {
  if (FindArray(contents_, extent) == nullptr || extent.step() != snapshot_.step()) return;
  pb::Message message = fence.Stamp();
  *message.mutable_fetched() = extent;
  env_.Send(link, message, Read(extent));
}

void ShardSnapshot::Capture(const Slice& memory, const std::vector<Slice>& carried) {
  for (size_t i = 0, offset = 0; i < runs_.size() && !memory.empty(); ++i) {
    const Slice copy = memory.Sub(offset, runs_[i].size());
    CopyBytes(runs_[i].bytes(), copy.bytes().data());
    offset += copy.size();
    runs_[i] = copy;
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

Slice ShardSnapshot::Read(const pb::Extent& extent) {
  const Array& array = *FindArray(contents_, extent);
  const Range floats = RangeOf(extent);
  if (array.number < kCarriedArray) {
    const uint64_t first = array.floats.begin;
    return runs_[&array - contents_.data()].Floats({floats.begin - first, floats.end - first});
  }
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
