// The control flow of a simulated user's program: which loops and calls it makes, and when it ends.
//
// Every trainer runs a copy, and so does the plain loop. All that follows a call depends on its
// result, which stands for the weights that it was made at.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "proto/model.pb.h"
#include "sim/random.h"

namespace paceline::sim {

class Script {
 public:
  // Unless it `heeds_results`, its stages are the same whatever the weights.
  Script(uint64_t key, uint64_t least_batch, uint64_t longest_loop, bool heeds_results);

  // The present one. The last is the end.
  [[nodiscard]] const pb::Stage& stage() const { return stage_; }
  [[nodiscard]] uint32_t index() const { return index_; }
  [[nodiscard]] bool ended() const { return stage_.kind() == pb::Stage::KIND_END; }
  // `result` is empty after a loop.
  void Proceed(std::string_view result);

  // A call's result also names its caller, so that two runs of it differ. That decides nothing.
  static std::string ResultOf(uint64_t digest, uint64_t caller);
  static uint64_t DigestOf(std::string_view result);

 private:
  void Choose(bool may_stop);
  void DrawData();

  Random random_;
  uint64_t least_batch_;
  uint64_t longest_loop_;
  bool heeds_results_;
  uint64_t stages_;  // Before the end, unless it stops early or has yet to take a step.
  uint32_t index_ = 0;
  pb::Stage stage_;
  pb::Stage data_;  // A loop that goes on where the last one ended.
};

}  // namespace paceline::sim
