#include "core/checkpoint/manifest.h"

#include <fmt/core.h>

#include <map>

#include "core/base/status_macros.h"
#include "core/model/agenda.h"
#include "core/model/declaration.h"
#include "core/model/layout.h"

namespace paceline {
namespace {

// More than a job can have servers and workers.
constexpr int kMaxParts = 8192;

pb::Snapshot SnapshotIn(const pb::Manifest& manifest, const pb::Manifest::Part& part) {
  pb::Snapshot snapshot = SnapshotOf(manifest);
  *snapshot.mutable_carried_bytes() = part.carried_bytes();
  snapshot.set_own_state_bytes(part.own_state_bytes());
  *snapshot.mutable_records() = part.records();
  return snapshot;
}

bool PartsMakeUpTheWhole(const pb::Manifest& manifest) {
  if (manifest.parts_size() > kMaxParts) return false;
  RangeSet unshared(Range{0, Layout(manifest.declaration()).floats()});
  std::map<uint32_t, uint64_t> in_parts;
  for (const pb::Manifest::Part& part : manifest.parts()) {
    const RangeSet share = RangeSet::FromBounds(part.share());
    if (!unshared.Contains(share)) return false;
    if (!Validate(SnapshotIn(manifest, part), manifest.declaration()).ok()) return false;
    unshared = unshared - share;
    for (const Array& array : Contents(manifest, part))
      in_parts[array.number] += array.floats.size();
  }
  std::map<uint32_t, uint64_t> in_whole;
  for (const Array& array : Contents(manifest)) in_whole[array.number] += array.floats.size();
  return in_parts == in_whole;
}

}  // namespace

pb::Snapshot SnapshotOf(const pb::Manifest& manifest) {
  pb::Snapshot snapshot;
  snapshot.set_step(manifest.step());
  *snapshot.mutable_updates() = manifest.updates();
  snapshot.set_arrays(manifest.arrays());
  *snapshot.mutable_carried_bytes() = manifest.carried_bytes();
  snapshot.set_own_state_bytes(manifest.own_state_bytes());
  *snapshot.mutable_records() = manifest.records();
  *snapshot.mutable_missing() = manifest.missing();
  return snapshot;
}

std::vector<Array> Contents(const pb::Manifest& manifest) {
  return Contents(manifest, WholeOf(manifest));
}

uint64_t DataBytes(const pb::Manifest& manifest) { return BytesOf(Contents(manifest)); }

pb::Manifest::Part PartOf(const pb::Snapshot& snapshot) {
  pb::Manifest::Part part;
  *part.mutable_share() = snapshot.share();
  *part.mutable_carried_bytes() = snapshot.carried_bytes();
  part.set_own_state_bytes(snapshot.own_state_bytes());
  *part.mutable_records() = snapshot.records();
  return part;
}

pb::Manifest::Part WholeOf(const pb::Manifest& manifest) {
  pb::Manifest::Part part = PartOf(SnapshotOf(manifest));
  RangeSet(Range{0, Layout(manifest.declaration()).floats()}).WriteBounds(*part.mutable_share());
  return part;
}

std::vector<Array> Contents(const pb::Manifest& manifest, const pb::Manifest::Part& part) {
  const pb::Snapshot snapshot = SnapshotIn(manifest, part);
  const RangeSet share = RangeSet::FromBounds(part.share());
  const RangeSet frozen =
      manifest.has_initial_checksum() ? FrozenIn(manifest.declaration(), snapshot) : RangeSet();
  return Contents(manifest.declaration(), snapshot, share - frozen, share);
}

uint64_t BytesOf(const std::vector<Array>& arrays) {
  uint64_t bytes = 0;
  for (const Array& array : arrays) bytes += array.floats.bytes();
  return bytes;
}

std::string PartName(size_t index, size_t parts) {
  return parts == 1 ? "arrays.bin" : fmt::format("arrays-{}.bin", index);
}

absl::Status Validate(const pb::Manifest& manifest) {
  RETURN_IF_ERROR(Validate(manifest.declaration()));
  RETURN_IF_ERROR(Validate(manifest.stages()));
  const bool agrees = manifest.step() <= LastStep(manifest) &&
                      Validate(SnapshotOf(manifest), manifest.declaration()).ok() &&
                      (manifest.step() > 0 || !manifest.has_initial_checksum()) &&
                      (manifest.parts().empty() || PartsMakeUpTheWhole(manifest));
  return agrees ? absl::OkStatus() : absl::InvalidArgumentError("its manifest contradicts itself");
}

}  // namespace paceline
