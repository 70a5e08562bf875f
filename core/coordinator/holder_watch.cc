#include "core/coordinator/holder_watch.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace paceline {

std::optional<std::vector<const Member*>> HolderWatch::Servers() const {
  std::vector<const Member*> servers;
  for (uint32_t i = 0; i < job_.servers; ++i) {
    if (servers.emplace_back(job_.members.Server(i)) == nullptr) return std::nullopt;
  }
  return servers;
}

std::optional<ServerPicker> HolderWatch::Failover() const {
  const pb::JobState& state = job_.directory.state();
  if (!job_.has_server_copies() || !state.has_group()) return std::nullopt;
  return ServerPicker(job_.members, state);
}

const Member* HolderWatch::Playing(const HolderSpec& holder) const {
  const bool is_server = holder.role == pb::ROLE_PS;
  const Member* member =
      is_server ? job_.members.Server(holder.index) : job_.members.Worker(holder.index);
  if (is_server && !HasServerCopies(job_.plan())) return member;
  const pb::WorkerGroup& group = job_.plan().group();
  const bool plays = group.open() && member != nullptr && member->connected() &&
                     member->generation == job_.fence().generation &&
                     member->report.group_status().last_group_with_state() == group.number();
  return plays ? member : nullptr;
}

const Member* HolderWatch::FirstMember() const {
  const auto& members = job_.plan().group().members();
  return members.empty() ? nullptr : Playing({pb::ROLE_WORKER, members[0].index()});
}

const Member* HolderWatch::Leader() const {
  if (job_.servers == 0) return FirstMember();
  const auto& copies = job_.plan().group().copies();
  return Playing({pb::ROLE_PS, copies.empty() ? 0 : copies[0].index()});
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
  if (const auto failover = Failover()) return !must_roll_back_ && !failover->Orphan();
  const auto servers = Servers();
  return !must_roll_back_ && job_.fence().generation > 0 && servers &&
         std::ranges::all_of(*servers,
                             [&](const Member* server) { return HoldsItsShard(*server); });
}

bool HolderWatch::WorkersAreIntact() const {
  return !job_.has_group() || GroupPicker::Cover(Scene(), GroupPicker::Holders(Scene()));
}

bool HolderWatch::Intact() const { return ServersAreIntact() && WorkersAreIntact(); }

bool HolderWatch::HasLostState() const {
  if (must_roll_back_ || !job_.directory.claimed()) return true;
  const std::optional<ServerPicker> failover = Failover();
  if (failover && failover->HasLostAChunk()) return job_.members.AreServersUpToDate();
  for (uint32_t i = 0; i < job_.servers && !failover; ++i) {
    const pb::JobState& state = job_.directory.state();
    if (std::cmp_greater_equal(i, state.servers_size()) ||
        job_.members.IsPresumedDead(pb::ROLE_PS, i, state.servers(static_cast<int>(i)))) {
      return true;
    }
    const Member* server = job_.members.Server(i);
    if (server != nullptr && HoldsItsShard(*server) && HasOutrunTheDisk(*server)) return true;
  }
  return !WorkersAreIntact() && GroupPicker::AbsentHolder(Scene()) == nullptr;
}

std::vector<const Member*> HolderWatch::LeavingHolders() const {
  std::vector<const Member*> staying;
  std::vector<const Member*> holders;
  for (const Member* holder : GroupPicker::Holders(Scene())) {
    (holder->departs() ? holders : staying).push_back(holder);
  }
  if (GroupPicker::Cover(Scene(), staying)) holders.clear();
  if (const auto failover = Failover()) {
    std::ranges::copy(failover->LastAndLeaving(), std::back_inserter(holders));
    return holders;
  }
  for (uint32_t i = 0; i < job_.servers; ++i) {
    const Member* server = job_.members.Server(i);
    if (server != nullptr && server->departs() && HoldsItsShard(*server)) holders.push_back(server);
  }
  return holders;
}

bool HolderWatch::IsHandingOver() const {
  const auto is_worker = [](const Member* each) { return each->report.role() == pb::ROLE_WORKER; };
  const std::vector<const Member*> holders = GroupPicker::Holders(Scene());
  return Scene().opened.floats() > 0 && Intact() &&
         std::ranges::all_of(LeavingHolders(), is_worker) &&
         !std::ranges::all_of(holders, &Member::departs);
}

}  // namespace paceline
