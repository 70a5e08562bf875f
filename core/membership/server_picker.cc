#include "core/membership/server_picker.h"

#include <algorithm>

namespace paceline {
namespace {

using Copy = pb::WorkerGroup::ServerCopy;

const Copy* CopyIn(const pb::WorkerGroup& group, const Member& server, uint32_t chunk) {
  const auto copy = std::ranges::find_if(group.copies(), [&](const Copy& each) {
    return each.chunk() == chunk && each.instance() == server.report.instance();
  });
  return copy == group.copies().end() ? nullptr : &*copy;
}

Copy MakeCopy(const Member& server, uint32_t chunk, bool donor) {
  Copy copy;
  copy.set_chunk(chunk);
  copy.set_instance(server.report.instance());
  copy.set_index(server.report.index());
  *copy.mutable_endpoints() = server.report.endpoints();
  copy.set_donor(donor);
  return copy;
}

}  // namespace

const pb::ChunkStatus* StatusOf(const Member& server, uint32_t chunk) {
  const auto& chunks = server.report.chunks();
  const auto status = std::ranges::find(chunks, chunk, &pb::ChunkStatus::chunk);
  return status == chunks.end() ? nullptr : &*status;
}

std::vector<const Member*> ServerPicker::Donors(uint32_t chunk) const {
  std::vector<const Member*> donors = Candidates(chunk);
  std::erase_if(donors, [&](const Member* server) { return !IsDonor(*server, chunk); });
  return donors;
}

std::optional<uint32_t> ServerPicker::Orphan() const {
  for (uint32_t chunk = 0; chunk < chunks(); ++chunk) {
    if (Donors(chunk).empty()) return chunk;
  }
  return std::nullopt;
}

// A copy may have become whole since its last report, so only a server that answers is known to
// lack the state.
bool ServerPicker::HasLostAChunk() const {
  for (uint32_t chunk = 0; chunk < chunks(); ++chunk) {
    const auto may_return = [&](const Copy& copy) {
      const Member* server = members_.Server(copy.index());
      return copy.chunk() == chunk && (server == nullptr || members_.IsSilent(*server)) &&
             !members_.IsPresumedDead(pb::ROLE_PS, copy.index(), copy.instance());
    };
    if (Donors(chunk).empty() && std::ranges::none_of(state_.group().copies(), may_return)) {
      return true;
    }
  }
  return false;
}

std::vector<const Member*> ServerPicker::LastAndLeaving() const {
  std::vector<const Member*> last;
  for (uint32_t chunk = 0; chunk < chunks(); ++chunk) {
    const std::vector<const Member*> donors = Donors(chunk);
    if (std::ranges::all_of(donors, &Member::departs)) {
      last.insert(last.end(), donors.begin(), donors.end());
    }
  }
  return last;
}

ServerCopies ServerPicker::Choose(const pb::WorkerGroup& announced, bool may_grow) const {
  // A new coordinator gives a running group's servers time to dial it.
  const auto has_yet_to_dial = [&](const Copy& copy) {
    return !members_.HasSeenServer(copy.index());
  };
  if (members_.MayYetDial() && std::ranges::any_of(state_.group().copies(), has_yet_to_dial)) {
    return {};
  }
  ServerCopies copies;
  for (uint32_t chunk = 0; chunk < chunks(); ++chunk) {
    std::vector<const Member*> donors = Donors(chunk);
    if (donors.empty()) return {};
    // One that leaves may be a step ahead of those that stay, and would take that step along.
    std::optional<uint64_t> kept;
    for (const Member* donor : donors) {
      if (!donor->departs()) kept = std::max(kept.value_or(0), donor->report.step());
    }
    for (const Member* donor : donors) {
      const bool awaited =
          !kept || (donor->report.step() > kept && CopyIn(announced, *donor, chunk));
      if (!donor->departs() || awaited) copies.push_back(MakeCopy(*donor, chunk, /*donor=*/true));
    }
    for (const Member* server : Candidates(chunk)) {
      if (IsDonor(*server, chunk) || server->departs()) continue;
      if (may_grow || CopyIn(announced, *server, chunk) != nullptr) {
        copies.push_back(MakeCopy(*server, chunk, /*donor=*/false));
      }
    }
  }
  return copies;
}

std::vector<const Member*> ServerPicker::Candidates(uint32_t chunk) const {
  const uint32_t copies = state_.chunk_servers_size() / chunks();
  std::vector<const Member*> servers;
  for (uint32_t i = chunk * copies; i < (chunk + 1) * copies; ++i) {
    const Member* server = members_.Server(state_.chunk_servers(static_cast<int>(i)));
    if (server != nullptr && !members_.IsSilent(*server) &&
        server->generation == state_.generation()) {
      servers.push_back(server);
    }
  }
  return servers;
}

// A donor has the state even if it never heard that the group was open, for then no step was taken.
bool ServerPicker::IsDonor(const Member& server, uint32_t chunk) const {
  const pb::ChunkStatus* status = StatusOf(server, chunk);
  if (status == nullptr || !status->whole()) return false;
  if (!state_.has_group()) return status->group() == 0;
  const Copy* copy = CopyIn(state_.group(), server, chunk);
  return copy != nullptr && (copy->donor() || status->group() == state_.group().number());
}

}  // namespace paceline
