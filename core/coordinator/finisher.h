// Takes a job from its last checkpoint to success: exports the model, has the chief trainer finish,
// and writes the result.
#pragma once

#include <optional>
#include <string>

#include "core/checkpoint/final_weights.h"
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
  [[nodiscard]] bool exporting() const { return exporting_.running() || final_weights_; }
  // Where what is fetched on that link goes, or null.
  Download* download(LinkId link) {
    return final_weights_ && final_weights_->worker() == link ? &final_weights_->download()
                                                              : nullptr;
  }

 private:
  // Returns false while it is storing final weights that a worker holds.
  absl::StatusOr<bool> StoreFinalWeights();

  JobContext& job_;
  HolderWatch& holder_watch_;
  Journal& journal_;
  Ending& ending_;

  Generation generation_{};  // Whose model is being exported, or has been.
  std::optional<FinalWeightsCollector> final_weights_;
  bool has_stored_final_weights_ = false;
  std::string digest_;
  Background<absl::StatusOr<std::string>> exporting_;
};

}  // namespace paceline
