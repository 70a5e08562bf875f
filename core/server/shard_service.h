// One copy of a chunk at work in a parameter server: it takes part in the steps, and answers reads.
// It lasts for a generation or, if each chunk is on several servers, for a group. Ending it closes
// all its links.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

#include "core/commit/holder.h"
#include "core/membership/chunk_map.h"
#include "core/reduce/participant.h"
#include "core/reduce/summation.h"
#include "core/server/read_service.h"

namespace paceline {

class ShardService {
 public:
  // `self` is one of `map`, or else `map` is empty and the copy only loads. A holder that is not
  // loaded copies another of the map, or else the checkpoint. `env` must let the server dial
  // itself.
  ShardService(Environment& env, Fence fence, const pb::Plan& plan, const ChunkMap& map,
               const HolderSpec& self, Holder& holder, Dialer& coordinator);

  // Whether it has dialled that link.
  [[nodiscard]] bool Owns(LinkId link) const {
    return (to_leader_ && to_leader_->Owns(link)) || (to_donor_ && to_donor_->Owns(link));
  }
  // As in Node, for messages that the fence has admitted.
  Slice Place(LinkId link, const pb::Message& message, size_t bytes) {
    return participant_.Place(link, message, bytes);
  }
  void OnMessage(LinkId link, const pb::Message& message, Slice payload);
  void OnClosed(LinkId link);

  Time Advance(const pb::Plan& plan);
  void FillReport(pb::Report& report) const { participant_.FillReport(report); }
  void Describe(pb::Vitals& vitals) const { participant_.Describe(vitals); }
  [[nodiscard]] Fence fence() const { return fence_; }

 private:
  void HangUp(LinkId link);

  Environment& env_;
  Fence fence_;
  Dialer& coordinator_;
  Holder& holder_;
  Step start_;  // It serves no earlier weights.
  bool sends_ledger_;
  bool may_dial_ = false;
  std::unique_ptr<Dialer> to_leader_;
  std::unique_ptr<Dialer> to_donor_;
  SoleSum sum_;
  Fetcher fetcher_;
  Participant participant_;
  ReadService reads_;
  uint64_t group_ = 0;  // The newest that its leader has been told of.
};

}  // namespace paceline
