// The initial weights as this worker's own trainer makes them, if many of them are frozen.
//
// Where those have the job's checksum, the worker's first shard begins with them. So a pretrained
// model that every trainer has read for itself never crosses the network.
#pragma once

#include <cstdint>
#include <optional>

#include "core/runtime/background.h"
#include "core/worker/trainer.h"

namespace paceline {

class FirstWeights {
 public:
  explicit FirstWeights(Environment& env) : summing_(env) {}

  // Call for each trainer whenever something may have happened. Only a worker that `may_ask` has
  // its trainer make them. In the one that initializes the job, the Initializer does.
  void Advance(Trainer& trainer, const pb::JobSpec& spec, bool may_ask);
  // For any trainer's initial weights.
  void OnInitialized(const Trainer& trainer, const pb::JobSpec& spec, const TaskResult& result);

  [[nodiscard]] bool busy() const { return working_ != nullptr || summing_.busy(); }
  // 0 unless it has them.
  [[nodiscard]] uint64_t checksum() const { return checksum_; }
  // Empty unless they are the job's. From then on it has none, and asks for none.
  Slice Take(const pb::Plan& plan);

 private:
  const Trainer* working_ = nullptr;  // It has been asked, or is to be once it is idle.
  bool has_asked_ = false;
  bool is_taken_ = false;
  Slice arrays_;
  uint64_t checksum_ = 0;
  Background<uint64_t> summing_;
};

}  // namespace paceline
