// Which floats' optimizer state each member of a group has and is to get, if that is divisible.
#pragma once

#include <cstdint>
#include <span>

#include "core/membership/group_picker.h"
#include "core/model/layout.h"
#include "proto/protocol.pb.h"

namespace paceline {

// For a group that is being announced, of those `members`. 0 `copies` is one in each.
void SetTargets(const Layout& layout, Range divided, uint32_t copies,
                std::span<const Member* const> members, pb::WorkerGroup& group);

// For that group as it opens. Members keep state that is not their target until all have theirs.
void SetHeld(const GroupPicker::Scene& scene, pb::WorkerGroup& group);

// Whether that time has come in the opened group, so that the next would let some state go.
bool HasSurplus(const GroupPicker::Scene& scene);

// Whether a member of the opened group is still copying state.
bool LacksCopies(const GroupPicker::Scene& scene);

}  // namespace paceline
