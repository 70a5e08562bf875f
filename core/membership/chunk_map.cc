#include "core/membership/chunk_map.h"

namespace paceline {

ChunkMap MapToServers(const pb::Plan& plan) {
  const std::vector<Range> chunks =
      ServerRanges(plan.declaration(), plan.spec(), plan.servers_size());
  ChunkMap map;
  for (const pb::Plan::Server& server : plan.servers()) {
    const uint32_t i = map.size();
    map.push_back({.role = pb::ROLE_PS,
                   .index = i,
                   .endpoints = server.endpoints(),
                   .voter = i,
                   .share = {.floats = chunks[i], .tables = i, .may_lead = i == 0},
                   .summed = chunks[i]});
  }
  return map;
}

ChunkMap MapToGroup(const pb::Plan& plan) {
  const Layout layout(plan.declaration());
  const std::vector<Range> chunks = layout.Chunks(plan.group().members_size());
  // Without servers, any member may come to lead, and each has all rows.
  Share share{.floats = {layout.served().end, layout.floats()},
              .may_lead = plan.servers().empty(),
              .in_worker = true};
  if (plan.servers().empty()) share.tables = 0;

  ChunkMap map;
  for (const pb::WorkerGroup::Member& member : plan.group().members()) {
    const uint32_t rank = map.size();
    map.push_back({.role = pb::ROLE_WORKER,
                   .index = member.index(),
                   .endpoints = member.endpoints(),
                   .voter = plan.servers_size() + rank,
                   .share = share,
                   .summed = chunks[rank],
                   .counts_rows = rank == 0});
  }
  return map;
}

}  // namespace paceline
