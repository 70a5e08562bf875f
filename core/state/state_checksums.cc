#include "core/state/state_checksums.h"

#include <utility>
#include <vector>

#include "core/model/declaration.h"
#include "core/model/fingerprint.h"
#include "core/runtime/work.h"

namespace paceline {
namespace {

using StateEntry = pb::StateChecksums::Entry;

// The weights that change in holders, by the job's optimizers or else by a trainer's `own`.
RangeSet Changing(const Shard& shard, bool own) {
  const pb::Declaration& model = shard.declaration();
  RangeSet floats;
  for (const Segment& segment : shard.layout().SegmentsIn(shard.range())) {
    if (segment.kind != Segment::Kind::kTrained || segment.on_device) continue;
    const bool is_own =
        !model.has_outer() && IsOwn(GroupOf(model.groups(), InfoOf(model, segment.tensor)));
    if (is_own == own && !(own && model.replicated())) floats.Add(segment.floats);
  }
  return (floats & shard.range()) - shard.frozen();
}

}  // namespace

ChecksumWork ChecksumState(const Shard& shard, std::span<const Range> runs) {
  pb::StateChecksums checksums;
  std::vector<std::vector<Slice>> contents;  // By entry.
  uint64_t bytes = 0;
  const auto add = [&](StateEntry::Kind kind, Range run, const RangeSet& floats, size_t arrays) {
    if (floats.empty() || !(floats & shard.stale()).empty()) return;
    StateEntry& entry = *checksums.add_entries();
    entry.set_kind(kind);
    entry.set_begin(run.begin);
    entry.set_end(run.end);
    std::vector<Slice>& slices = contents.emplace_back();
    for (uint32_t array = 0; array < arrays; ++array) {
      for (const Range part : floats) slices.push_back(shard.At(array, part));
    }
    bytes += arrays * floats.bytes();
  };

  const RangeSet updated = Changing(shard, /*own=*/false);
  for (const Range run : runs) {
    if (!shard.held().Contains(run)) continue;
    add(StateEntry::KIND_HELD, run, updated & run, shard.arrays().size());
  }
  if (runs.size() > 1) add(StateEntry::KIND_WEIGHTS, shard.range(), updated, 1);
  add(StateEntry::KIND_OWN, shard.range(), Changing(shard, /*own=*/true), 1);

  return {bytes, [checksums = std::move(checksums), contents = std::move(contents)]() mutable {
            for (int i = 0; i < checksums.entries_size(); ++i) {
              uint64_t checksum = 0;
              for (const Slice& slice : contents[i]) {
                ForEachStride({0, slice.size() / sizeof(float)}, [&](Range stride) {
                  checksum = ChecksumOf(slice.Floats(stride).bytes(), checksum);
                });
              }
              checksums.mutable_entries(i)->set_checksum(checksum);
            }
            return checksums;
          }};
}

}  // namespace paceline
