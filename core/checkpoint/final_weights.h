// Weights that a script has put in its model after its last step, such as the best that it has
// seen.
//
// They become the job's model, but no step follows from them, so they do not replace the last
// checkpoint. They are stored beside it, as a checkpoint that has nothing but weights.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "core/checkpoint/checkpoint_store.h"
#include "core/checkpoint/download.h"
#include "core/model/agenda.h"
#include "core/runtime/background.h"

namespace paceline {

// The name of those that a job has ended with, or 0. Takes a plan, a manifest or the job's state.
uint64_t FinalWeightsOf(const auto& record) {
  return HasEnded(record) ? record.stages().rbegin()->final_weights() : 0;
}

// Opens whatever has the model of a job that ends after `step`, with final weights of that name.
absl::StatusOr<Checkpoint> OpenModel(FileSystem& files, const std::string& root, Step step,
                                     uint64_t final_weights);

// Draws them out of the chief's worker.
class FinalWeightsCollector {
 public:
  // `manifest` is of the last checkpoint, and has the job's stages to their end.
  FinalWeightsCollector(Environment& env, Fence fence, FileSystem& files, const std::string& root,
                        pb::Manifest manifest, LinkId worker);

  [[nodiscard]] LinkId worker() const { return worker_; }
  Download& download() { return download_; }
  // Returns true once they are durable. After an error it is of no more use.
  absl::StatusOr<bool> Advance();

 private:
  Environment& env_;
  Fence fence_;
  CheckpointStore store_;
  pb::Manifest manifest_;
  LinkId worker_;
  Download download_;
  bool committed_ = false;
  std::unique_ptr<CheckpointWriter> writer_;  // Only the background task uses it.
  Background<absl::Status> writing_;
};

}  // namespace paceline
