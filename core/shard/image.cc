#include "core/shard/image.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "core/model/carried.h"
#include "core/node/download.h"
#include "core/tables/row_store.h"

namespace paceline {

Image::Image(Shard& shard, Slice own_state, const Slice& memory)
    : arrays_(shard.arrays()),
      carried_(PackCarried(shard.carried())),
      own_state_(std::move(own_state)) {
  for (size_t i = 0; i < arrays_.size() && !memory.empty(); ++i) {
    const Slice copy = memory.Sub(i * arrays_[i].size(), arrays_[i].size());
    std::memcpy(copy.floats(), arrays_[i].floats(), copy.size());
    arrays_[i] = copy;
  }
  snapshot_.set_step(shard.step());
  snapshot_.mutable_updates()->Assign(shard.updates().begin(), shard.updates().end());
  snapshot_.set_arrays(Arrays(shard.declaration()));
  for (const std::string& state : shard.carried()) {
    if (!carried_.empty()) snapshot_.add_carried_bytes(state.size());
  }
  for (const Range run : shard.batches().missing()) {
    snapshot_.add_missing(run.begin);
    snapshot_.add_missing(run.end);
  }
  snapshot_.set_own_state_bytes(own_state_.size());
  for (const std::unique_ptr<Table>& table : shard.tables()) {
    for (std::unique_ptr<RowImage>& section :
         table ? table->Freeze(shard.step()) : Table::Images()) {
      snapshot_.add_records(section ? section->size() : 0);
      sections_.push_back(std::move(section));
    }
  }
  contents_ = Contents(shard.declaration(), snapshot_, shard.range());
}

Image::~Image() = default;

void Image::Serve(Environment& env, LinkId link, Fence fence, const pb::Extent& extent) {
  const Array* array = FindChunk(contents_, extent);
  if (array == nullptr || extent.step() != snapshot_.step()) return;
  pb::Message message = fence.Stamp();
  *message.mutable_chunk() = extent;
  env.Send(link, message, Read(*array, RangeOf(extent)));
}

Slice Image::Read(const Array& array, Range floats) {
  if (array.number < arrays_.size()) {
    const uint64_t first = array.floats.begin;
    return arrays_[array.number].Floats({floats.begin - first, floats.end - first});
  }
  if (array.number == kCarriedArray) return carried_.Floats(floats);

  const Slice chunk = HeapSlice(floats.bytes());
  if (array.number == kOwnStateArray) {
    const std::span rest = own_state_.bytes().subspan(floats.begin * sizeof(float));
    std::ranges::copy(rest.first(std::min(rest.size(), chunk.size())), chunk.bytes().begin());
  } else {
    sections_[array.number - kFirstSectionArray]->Read(
        {floats.begin / array.unit, floats.end / array.unit}, chunk.floats());
  }
  return chunk;
}

}  // namespace paceline
