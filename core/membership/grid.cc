#include "core/membership/grid.h"

#include <algorithm>
#include <vector>

#include "core/model/layout.h"
#include "core/model/placement.h"

namespace paceline {

// Shared-out state is fetched from every holder anyway, and is best summed where it is held.
// Devices have links of their own, and take every member's mean as a sign that it is ready.
void Arrange(const pb::Plan& plan, const GridRules& rules, pb::WorkerGroup& group) {
  const uint32_t size = group.members_size();
  if (size < 2 || group.state_copies() > 0 || plan.declaration().resident()) return;
  const uint64_t bytes = (GroupFloats(plan) - Layout(plan.declaration()).Frozen({})).bytes();
  const uint64_t most_pieces = std::max<uint64_t>(bytes / rules.fewest_bytes, 1);
  uint32_t chunks = size;

  if (size > rules.most_peers) {
    uint32_t row_size = 1;
    while (row_size * row_size < size) row_size *= 2;
    pb::WorkerGroup::Grid& grid = *group.mutable_grid();
    grid.set_row_size(row_size);
    grid.set_columns(std::min<uint64_t>(row_size, most_pieces));
    grid.set_summing_rows(std::min<uint64_t>(size / row_size, most_pieces / grid.columns()));
    chunks = grid.columns() * grid.summing_rows();

    std::vector<pb::WorkerGroup::Member*> members;
    for (pb::WorkerGroup::Member& member : *group.mutable_members()) members.push_back(&member);
    std::ranges::sort(members, {}, &pb::WorkerGroup::Member::index);
    for (uint32_t place = 0; place < size; ++place) members[place]->set_place(place);
  }
  group.set_stripes(std::min<uint64_t>(most_pieces / chunks, rules.most_stripes));
}

Range GroupFloats(const pb::Plan& plan) {
  const Layout layout(plan.declaration());
  return {AllReduces(plan.spec()) ? 0 : layout.served().end, layout.floats()};
}

bool Sums(const pb::WorkerGroup& group, const pb::WorkerGroup::Member& member) {
  const pb::WorkerGroup::Grid& grid = group.grid();
  return !group.has_grid() || (member.place() % grid.row_size() < grid.columns() &&
                               member.place() / grid.row_size() < grid.summing_rows());
}

Range RelayedColumns(const pb::WorkerGroup& group, uint32_t place) {
  const pb::WorkerGroup::Grid& grid = group.grid();
  const uint32_t column = place % grid.row_size();
  const uint32_t relays = std::min(grid.columns(), group.members_size() - (place - column));
  if (column >= relays) return {};
  return {EvenCut(grid.columns(), relays, column), EvenCut(grid.columns(), relays, column + 1)};
}

}  // namespace paceline
