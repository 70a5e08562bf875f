// Compares what trainers run with the job's history. It records changes to a job that goes on, and
// concludes the review of a finished one: see core/coordinator/review.h.
#pragma once

#include "core/coordinator/ending.h"
#include "core/coordinator/holder_watch.h"
#include "core/coordinator/revisions.h"

namespace paceline {

class Reviewer {
 public:
  Reviewer(JobContext& job, HolderWatch& holder_watch, Journal& journal, Ending& ending)
      : job_(job), holder_watch_(holder_watch), journal_(journal), ending_(ending) {}

  // For a job under review. It may succeed again, be reopened, or be refused with an error.
  absl::Status AdvanceReview();
  // The review needs the trainers to go through their program, and so needs a generation.
  [[nodiscard]] bool replaying() const { return replaying_; }
  // For any other job.
  absl::Status RecordChanges();

 private:
  JobContext& job_;
  HolderWatch& holder_watch_;
  Journal& journal_;
  Ending& ending_;
  SourceWatch source_watch_;
  bool replaying_ = false;
};

}  // namespace paceline
