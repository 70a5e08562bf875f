// Picks the servers' copies that take part in the steps, if each chunk is on several servers.
//
// A copy whose server is gone, silent or leaving is left out for as long as the chunk has another.
// Whichever process then has that server's place makes the copy again.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "core/membership/members.h"
#include "proto/protocol.pb.h"
#include "proto/storage.pb.h"

namespace paceline {

using ServerCopies = std::vector<pb::WorkerGroup::ServerCopy>;

// Null unless that server has a copy of the chunk.
const pb::ChunkStatus* StatusOf(const Member& server, uint32_t chunk);

class ServerPicker {
 public:
  // Keeps the references. The state must have `chunk_servers`.
  ServerPicker(const Members& members, const pb::JobState& state)
      : members_(members), state_(state) {}

  // The servers that answer and have all of that chunk's state, the preferred ones first.
  [[nodiscard]] std::vector<const Member*> Donors(uint32_t chunk) const;
  // A chunk that has none, if there is any.
  [[nodiscard]] std::optional<uint32_t> Orphan() const;
  // Whether some chunk has none, and nobody who may yet come back with it.
  [[nodiscard]] bool HasLostAChunk() const;
  // The servers that are about to exit with the last copies of some chunk.
  [[nodiscard]] std::vector<const Member*> LastAndLeaving() const;

  // As in WorkerGroup. Empty if the announced group is to stay for now.
  [[nodiscard]] ServerCopies Choose(const pb::WorkerGroup& announced, bool may_grow) const;

 private:
  [[nodiscard]] uint32_t chunks() const { return state_.servers_size(); }
  // Those that are to hold the chunk, and that answer.
  [[nodiscard]] std::vector<const Member*> Candidates(uint32_t chunk) const;
  [[nodiscard]] bool IsDonor(const Member& server, uint32_t chunk) const;

  const Members& members_;
  const pb::JobState& state_;
};

}  // namespace paceline
