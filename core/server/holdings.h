// What a parameter server holds in one generation: a copy of one chunk or, with `stateCopies`, of
// several. In the second case it follows the plan from one group to the next.
//
// When a group is announced, the last one ends at once. When the new one opens, a donor goes on
// with the holder that it has, and any other copy is made afresh from a donor.
#pragma once

#include <cstdint>
#include <map>
#include <optional>

#include "core/commit/holder.h"
#include "core/membership/coordinator_link.h"
#include "core/server/shard_service.h"

namespace paceline {

class Holdings {
 public:
  // For the generation of the present plan. `env` must let the server dial itself.
  Holdings(Environment& env, CoordinatorLink& coordinator);

  void FollowPlan();
  // As in Node. OnMessage() returns false for a message that is not for any of its copies.
  Slice Place(LinkId link, const pb::Message& message, size_t bytes);
  bool OnMessage(LinkId link, const pb::Message& message, Slice payload);
  void OnClosed(LinkId link);
  Time Advance();

  void FillReport(pb::Report& report) const;
  void Describe(pb::Vitals& vitals) const;
  void Describe(pb::Readings& readings) const;

  [[nodiscard]] Fence fence() const { return fence_; }
  // Of the copy that is furthest behind.
  [[nodiscard]] Step step() const;
  // Whether the job counts on some state that it has, and whether a checkpoint has all of that.
  [[nodiscard]] bool IsCountedOn() const;
  [[nodiscard]] bool IsSaved() const;

 private:
  struct Copy {
    Copy(Environment& env, const pb::Plan& plan, const HolderSpec& self, pb::Decision start,
         Step checkpoint)
        : holder(env, plan, self.share, std::move(start), checkpoint) {}
    [[nodiscard]] bool whole() const {
      return holder.loaded() && !holder.behind() && !holder.shard().lacks_rows();
    }

    Holder holder;
    std::optional<ShardService> service;
  };

  [[nodiscard]] const pb::Plan& plan() const { return *coordinator_.plan(); }
  void LoadCheckpoint();
  void Enter(const pb::WorkerGroup& group);
  // The service that is to take that message, or null.
  ShardService* Receiver(LinkId link, const pb::Message& message);

  Environment& env_;
  CoordinatorLink& coordinator_;
  Fence fence_;
  bool has_copies_;
  std::map<uint32_t, Copy> copies_;  // By chunk.
  uint64_t announced_ = 0;           // The newest group.
  uint64_t entered_ = 0;             // The last that its copies were in.
};

}  // namespace paceline
