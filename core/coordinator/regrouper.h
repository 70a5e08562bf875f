// Changes the group, when one of its workers or servers dies, falls silent, leaves or joins.
//
// A step is committed only when every member holds its whole sum. So when a group ends, each member
// that has the state is either at the last committed step, or can get there by itself. The next
// group is announced closed, which makes everyone stop and report the last decision that they know,
// and opens with the latest of those.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "core/coordinator/generations.h"
#include "core/coordinator/planner.h"
#include "core/membership/grid.h"
#include "core/membership/server_picker.h"

namespace paceline {

class Regrouper {
 public:
  Regrouper(JobContext& job, HolderWatch& holder_watch, Journal& journal,
            const Checkpointer& checkpointer, const Generations& generations,
            const Planner& planner, GridRules grid_rules)
      : job_(job),
        holder_watch_(holder_watch),
        journal_(journal),
        checkpointer_(checkpointer),
        generations_(generations),
        planner_(planner),
        grid_rules_(grid_rules) {}

  // Announces or opens a group, if that is due. While the job is `stopping`, none is made larger.
  absl::Status Advance(bool stopping);

  // Whom the group awaits, or empty.
  [[nodiscard]] std::string Awaited() const;
  // Says so if one step keeps being begun by new groups, and is otherwise empty.
  [[nodiscard]] std::string Churn() const;

 private:
  // Replicas can be copied only between two steps of their own. Has them wait there, and takes the
  // newcomers out of `pick` until they do.
  void AwaitBoundary(GroupPicker::Pick& pick, ServerCopies& copies);
  // Whether the first group is to wait for more workers, among whom to share the state out.
  bool AwaitsWorkers(const GroupPicker::Pick& pick);
  // Whether the announced group has to give way though it has the right members.
  [[nodiscard]] bool IsOutdated(const GroupPicker::Pick& pick, bool may_grow) const;
  void Announce(const GroupPicker::Pick& pick, const ServerCopies& copies);
  // The latest that the announced group's donors know, once all its processes have said so.
  [[nodiscard]] std::optional<pb::Decision> LastDecision() const;
  absl::Status MaybeOpen();
  // Whether a server of the last group may yet come back with a later step.
  [[nodiscard]] bool AwaitsServerAhead(Step step) const;
  absl::Status Record(const pb::WorkerGroup& group);

  JobContext& job_;
  HolderWatch& holder_watch_;
  Journal& journal_;
  const Checkpointer& checkpointer_;
  const Generations& generations_;
  const Planner& planner_;
  GridRules grid_rules_;
  std::optional<Time> gathering_since_;  // When the first group could first have been announced.

  uint32_t groups_ = 0;  // That this coordinator has announced.
  // The next group is behind a checkpoint or a stage, and awaits the worker of this index.
  std::optional<uint32_t> awaited_holder_;
  // The groups that have opened after one and the same step.
  struct {
    Generation generation{};
    Step after{};
    Time since{};
    uint32_t count = 0;
  } tries_;
};

}  // namespace paceline
