#include "core/membership/state_targets.h"

#include <algorithm>
#include <string>
#include <vector>

#include "core/base/range_set.h"
#include "core/membership/copies.h"

namespace paceline {
namespace {

using Entry = pb::WorkerGroup::Member;

bool HasItsTarget(const Entry& entry) {
  return RangeSet::FromBounds(entry.held()).Contains(RangeSet::FromBounds(entry.target()));
}

}  // namespace

void SetTargets(const Layout& layout, Range divided, uint32_t copies,
                std::span<const Member* const> members, pb::WorkerGroup& group) {
  group.set_floats(divided.end);
  group.set_state_copies(copies);
  // In the order of their indices, so that the same workers get the same chunks again.
  const bool all_depart = std::ranges::all_of(members, &Member::departs);
  std::vector<Entry*> staying;
  uint32_t last = members.size();
  for (int rank = 0; rank < group.members_size(); ++rank) {
    Entry& entry = *group.mutable_members(rank);
    entry.set_departs(members[rank]->departs());
    if (entry.departs() && !all_depart) {
      entry.set_chunk(--last);
    } else {
      staying.push_back(&entry);
    }
  }
  std::ranges::sort(staying, {}, &Entry::index);
  std::vector<std::string> nodes;
  for (const Entry* entry : staying) {
    const auto member = std::ranges::find(
        members, entry->instance(), [](const Member* each) { return each->report.instance(); });
    nodes.push_back((*member)->report.node());
  }

  const CopyPlacement placement = PlaceCopies(nodes, std::max(copies, 1U));
  const std::vector<RangeSet> chunks = layout.StateChunks(staying.size());
  std::vector<RangeSet> targets(staying.size(), copies == 0 ? divided : Range());
  for (uint32_t chunk = 0; chunk < chunks.size(); ++chunk) {
    const uint32_t first = placement.ring[chunk];
    staying[first]->set_chunk(chunk);
    const RangeSet floats = chunks[chunk] & divided;
    for (const uint32_t holder : placement.holders[first]) targets[holder] |= floats;
  }
  for (size_t i = 0; i < staying.size(); ++i) targets[i].WriteBounds(*staying[i]->mutable_target());
}

void SetHeld(const GroupPicker::Scene& scene, pb::WorkerGroup& group) {
  for (uint32_t rank = 0; rank < group.donors(); ++rank) {
    Entry& entry = *group.mutable_members(static_cast<int>(rank));
    GroupPicker::HeldBy(scene, *Find(scene.members, entry)).WriteBounds(*entry.mutable_held());
  }
  if (group.donors() > 0 && !std::ranges::all_of(group.members(), HasItsTarget)) return;
  for (Entry& entry : *group.mutable_members()) *entry.mutable_held() = entry.target();
}

bool HasSurplus(const GroupPicker::Scene& scene) {
  const auto has_more = [](const Entry& entry) {
    return !RangeSet::FromBounds(entry.target()).Contains(RangeSet::FromBounds(entry.held()));
  };
  return std::ranges::any_of(scene.opened.members(), has_more) && !LacksCopies(scene);
}

bool LacksCopies(const GroupPicker::Scene& scene) {
  return std::ranges::any_of(scene.opened.members(), [&](const Entry& entry) {
    const Member* member = Find(scene.members, entry);
    return member == nullptr ||
           member->report.group_status().last_group_with_state() != scene.opened.number() ||
           !GroupPicker::HeldBy(scene, *member).Contains(RangeSet::FromBounds(entry.target()));
  });
}

}  // namespace paceline
