// Records each stage of a job whose program decides its steps, and appoints the workers that run
// its calls and its chief. See core/model/agenda.h.
#pragma once

#include "core/coordinator/holder_watch.h"

namespace paceline {

class StageRecorder {
 public:
  StageRecorder(JobContext& job, const HolderWatch& holder_watch)
      : job_(job), holder_watch_(holder_watch) {}

  absl::Status Advance();

 private:
  void AppointChief();
  // Returns whether any worker awaits a call that runs once.
  bool AppointRunner();
  // Whether that worker has reached a stage of that kind, as the job's next.
  [[nodiscard]] bool Proposes(const Member& worker, pb::Stage::Kind kind) const;
  absl::Status Record(const pb::Stage& stage);

  JobContext& job_;
  const HolderWatch& holder_watch_;
  Time end_by_ = kNever;  // When a chief's exit counts, though other trainers still run.
};

}  // namespace paceline
