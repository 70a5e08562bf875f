#include "core/coordinator/holder_watch.h"

#include <algorithm>
#include <utility>

namespace paceline {

std::optional<std::vector<const Member*>> HolderWatch::Servers() const {
  std::vector<const Member*> servers;
  for (uint32_t i = 0; i < job_.servers; ++i) {
    if (servers.emplace_back(job_.members.Server(i)) == nullptr) return std::nullopt;
  }
  return servers;
}

const Member* HolderWatch::FirstMember() const {
  const pb::WorkerGroup& group = job_.plan().group();
  const Member* first = group.open() ? Find(job_.members, group.members(0)) : nullptr;
  const bool holds = first != nullptr && first->generation == job_.fence().generation &&
                     first->report.group_status().last_group_with_state() == group.number();
  return holds ? first : nullptr;
}

const Member* HolderWatch::Leader() const {
  return job_.servers > 0 ? job_.members.Server(0) : FirstMember();
}

GroupPicker::Scene HolderWatch::Scene() const {
  return {job_.members,
          job_.fence().generation,
          static_cast<uint32_t>(job_.directory.spec().workers().replicas()),
          job_.directory.state().group(),
          job_.plan().group(),
          job_.plan().chief()};
}

bool HolderWatch::HoldsItsShard(const Member& server) const {
  return server.generation == job_.fence().generation && server.report.ready();
}

bool HolderWatch::HasOutrunTheDisk(const Member& member) const {
  const pb::Durable& durable = member.report.durable();
  return durable.ledger_step() > job_.directory.ledger()->written() ||
         durable.checkpoint_step() > job_.checkpoint_step();
}

bool HolderWatch::ServersAreIntact() const {
  const auto servers = Servers();
  return !must_roll_back_ && job_.fence().generation > 0 && servers &&
         std::ranges::all_of(*servers,
                             [&](const Member* server) { return HoldsItsShard(*server); });
}

bool HolderWatch::Intact() const {
  return ServersAreIntact() && (!job_.has_group() || !GroupPicker::Holders(Scene()).empty());
}

bool HolderWatch::HasLostState() const {
  if (must_roll_back_ || !job_.directory.claimed()) return true;
  for (uint32_t i = 0; i < job_.servers; ++i) {
    const pb::JobState& state = job_.directory.state();
    if (std::cmp_greater_equal(i, state.servers_size()) ||
        job_.members.IsPresumedDead(pb::ROLE_PS, i, state.servers(static_cast<int>(i)))) {
      return true;
    }
    const Member* server = job_.members.Server(i);
    if (server != nullptr && HoldsItsShard(*server) && HasOutrunTheDisk(*server)) return true;
  }
  return job_.has_group() && GroupPicker::Holders(Scene()).empty() &&
         GroupPicker::AbsentHolder(Scene()) == nullptr;
}

std::vector<const Member*> HolderWatch::LeavingHolders() const {
  const auto is_leaving = [](const Member* member) { return member->departs(); };
  std::vector<const Member*> holders = GroupPicker::Holders(Scene());
  if (!std::ranges::all_of(holders, is_leaving)) holders.clear();
  for (uint32_t i = 0; i < job_.servers; ++i) {
    const Member* server = job_.members.Server(i);
    if (server != nullptr && is_leaving(server) && HoldsItsShard(*server))
      holders.push_back(server);
  }
  return holders;
}

}  // namespace paceline
