#include "core/model/contents.h"

#include <algorithm>
#include <utility>

#include "core/model/carried.h"
#include "core/model/declaration.h"
#include "core/model/layout.h"

namespace paceline {
namespace {

constexpr uint64_t kMaxArrayFloats = uint64_t{1} << 44;

}  // namespace

std::vector<Section> Sections(const pb::Declaration& declaration, uint32_t arrays) {
  std::vector<Section> sections;
  for (uint32_t i = 0; std::cmp_less(i, declaration.tensors_size()); ++i) {
    const pb::TensorInfo& table = InfoOf(declaration, i);
    if (!IsTable(table)) continue;
    const bool keyed = IsKeyed(table);
    const uint64_t evict_after = keyed ? table.evict_after() : 0;
    sections.push_back({i, keyed, evict_after, Width(table),
                        std::min(arrays, Arrays(GroupOf(declaration.groups(), table)))});
    sections.push_back({i, keyed, evict_after, 1, 1});
  }
  return sections;
}

RangeSet FrozenIn(const pb::Declaration& declaration, const pb::Snapshot& snapshot) {
  return Layout(declaration)
      .Frozen({snapshot.updates().data(), static_cast<size_t>(snapshot.updates_size())});
}

std::vector<Array> Contents(const pb::Declaration& declaration, const pb::Snapshot& snapshot,
                            const RangeSet& weights, const RangeSet& state) {
  const uint32_t flat = std::min(snapshot.arrays(), DenseArrays(declaration));
  std::vector<Array> arrays;
  const RangeSet thawed =
      (state & Layout(declaration).stateful()) - FrozenIn(declaration, snapshot);
  for (uint32_t i = 0; i < flat; ++i) {
    for (const Range run : i == 0 ? weights : thawed) arrays.push_back({i, run});
  }
  arrays.push_back({kCarriedArray, {0, CarriedFloats(snapshot.carried_bytes())}});
  arrays.push_back({kOwnStateArray, {0, FloatsFor(snapshot.own_state_bytes())}});
  int i = 0;
  for (const Section& section : Sections(declaration, snapshot.arrays())) {
    const uint64_t records = i < snapshot.records_size() ? snapshot.records(i) : 0;
    const uint64_t unit = section.record_floats();
    arrays.push_back({kFirstSectionArray + i++, {0, records * unit}, unit});
  }
  return arrays;
}

absl::Status Validate(const pb::Snapshot& snapshot, const pb::Declaration& declaration) {
  const std::vector<Section> sections = Sections(declaration, snapshot.arrays());
  bool valid = snapshot.arrays() >= 1 && snapshot.arrays() <= Arrays(declaration) &&
               snapshot.own_state_bytes() <= kMaxArrayFloats &&
               std::cmp_less_equal(snapshot.records_size(), sections.size());
  for (const uint64_t bytes : snapshot.carried_bytes()) valid = valid && bytes <= kMaxArrayFloats;
  valid = valid && snapshot.missing_size() % 2 == 0 && std::ranges::is_sorted(snapshot.missing());
  for (int i = 0; valid && i < snapshot.records_size(); ++i) {
    valid = snapshot.records(i) <= kMaxArrayFloats / sections[i].record_floats();
  }
  return valid ? absl::OkStatus() : absl::InvalidArgumentError("its sizes contradict each other");
}

}  // namespace paceline
