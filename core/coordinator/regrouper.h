// Changes who all-reduces, when a worker dies, falls silent, leaves or joins.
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

namespace paceline {

class Regrouper {
 public:
  Regrouper(JobContext& job, HolderWatch& holder_watch, Journal& journal,
            const Checkpointer& checkpointer, const Generations& generations)
      : job_(job),
        holder_watch_(holder_watch),
        journal_(journal),
        checkpointer_(checkpointer),
        generations_(generations) {}

  // Announces or opens a group, if that is due. While the job is `stopping`, none is made larger.
  absl::Status Advance(bool stopping);

  // Whom the group awaits, or empty.
  [[nodiscard]] std::string Awaited() const;
  // Says so if one step keeps being begun by new groups, and is otherwise empty.
  [[nodiscard]] std::string Churn() const;

 private:
  // Replicas can be copied only between two steps of their own. Has them wait there, and takes the
  // newcomers out of `pick` until they do.
  void AwaitBoundary(GroupPicker::Pick& pick);
  absl::Status MaybeOpen();
  absl::Status Record(const pb::WorkerGroup& group);

  JobContext& job_;
  HolderWatch& holder_watch_;
  Journal& journal_;
  const Checkpointer& checkpointer_;
  const Generations& generations_;

  uint32_t groups_ = 0;  // That this coordinator has announced.
  // The next group is behind a checkpoint or a stage, and awaits the worker of this index.
  std::optional<uint32_t> awaited_holder_;
  // The groups that have opened after one and the same step.
  struct {
    Step after{};
    Time since{};
    uint32_t count = 0;
  } tries_;
};

}  // namespace paceline
