// Takes a job from its last checkpoint to success: exports the model, has the chief trainer finish,
// and writes the result.
#pragma once

#include <string>

#include "core/coordinator/ending.h"
#include "core/coordinator/holder_watch.h"
#include "core/runtime/background.h"

namespace paceline {

class Finisher {
 public:
  Finisher(JobContext& job, HolderWatch& holder_watch, Journal& journal, Ending& ending)
      : job_(job),
        holder_watch_(holder_watch),
        journal_(journal),
        ending_(ending),
        exporting_(job.env) {}

  // Needs a job that is trained.
  absl::Status Advance();
  [[nodiscard]] bool exporting() const { return exporting_.running(); }

 private:
  JobContext& job_;
  HolderWatch& holder_watch_;
  Journal& journal_;
  Ending& ending_;

  Generation generation_{};  // Whose model is being exported, or has been.
  std::string digest_;
  Background<absl::StatusOr<std::string>> exporting_;
};

}  // namespace paceline
