// One generation of a parameter server: a holder that loads its chunk from the coordinator, takes
// part in the steps, and answers reads. Ending it closes all its links.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "core/commit/holder.h"
#include "core/membership/chunk_map.h"
#include "core/reduce/participant.h"
#include "core/reduce/summation.h"
#include "core/server/read_service.h"

namespace paceline {

class ShardService {
 public:
  // `env` must let the server dial itself.
  ShardService(Environment& env, Fence fence, const pb::Plan& plan, const HolderSpec& self,
               Dialer& coordinator);

  // As in Node, for messages that the fence has admitted.
  Slice Place(LinkId link, const pb::Message& message, size_t bytes) {
    return participant_.Place(link, message, bytes);
  }
  void OnMessage(LinkId link, const pb::Message& message, Slice payload);
  void OnClosed(LinkId link);

  Time Advance(const pb::Plan& plan);
  void FillReport(const pb::Plan& plan, pb::Report& report) const;
  void Describe(pb::Vitals& vitals) const { participant_.Describe(vitals); }

  [[nodiscard]] const Holder& holder() const { return holder_; }
  [[nodiscard]] Fence fence() const { return fence_; }
  [[nodiscard]] Step step() const { return holder_.shard().step(); }

 private:
  void HangUp(LinkId link);

  Environment& env_;
  Fence fence_;
  Dialer& coordinator_;
  Holder holder_;
  SoleSum sum_;
  Participant participant_;
  ReadService reads_;
  std::optional<Dialer> to_leader_;
  uint64_t group_ = 0;  // The newest worker group that it has heard of.
};

}  // namespace paceline
