// One trainer's own weights and optimizer state, in the modes where it has any.
//
// They live in its worker, which takes its steps by the same code as a server would. So a trainer
// is the same program in every mode: it is given weights, and hands back a gradient.
//
// Whatever changes it makes a pass over the model, and so belongs in a background task.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "core/state/shard.h"

namespace paceline {

class LocalModel {
 public:
  LocalModel(Environment& env, const pb::Plan& plan);

  [[nodiscard]] const Slice& weights() const { return shard_.arrays()[0]; }
  [[nodiscard]] const Slice& optimizer_buffer() const { return shard_.optimizer_buffer(); }
  [[nodiscard]] const std::string& carried() const { return carried_; }
  [[nodiscard]] bool has_weights() const { return has_weights_; }
  // The size of the weights and the optimizer's state.
  [[nodiscard]] uint64_t bytes() const { return shard_.arrays().size() * weights().size(); }
  // Forgets its weights and state.
  void Reset();

  // Each `job` is the job's weights, in parts side by side.

  // Takes the job's weights over, except for buffers that are this trainer's own.
  void Adopt(std::span<const Slice> job);
  // Leaves in `out` what it has adopted minus its parameters, and its buffers.
  void StoreChange(float* out) const;
  // Moves its parameters towards the job's by `rate` of the way. Leaves that move in `out`, and its
  // buffers. If the move is not finite, it adopts the job's.
  void MoveTowards(std::span<const Slice> job, float rate, float* out);

  struct Stepped {
    pb::Decision decision;
    std::optional<pb::Task> rest;  // For the trainer's own optimizer.
  };
  // Takes a step, with `rho` times its distance from the job's last weights added to the gradient.
  Stepped Learn(const pb::Outcome& outcome, const Slice& gradient, float rho);
  // Takes only the buffers and the carried state, if the gradient is sound.
  void Observe(const pb::Outcome& outcome, const Slice& gradient);

  // All but the weights, with the state of a trainer's own optimizer.
  [[nodiscard]] size_t PackedBytes(const Slice& own_state) const;
  void Pack(const Slice& own_state, const Slice& packed) const;
  // An empty slice stands for the state before the first step.
  void Unpack(const Slice& packed);
  // The state of a trainer's own optimizer, within what has been packed.
  [[nodiscard]] static Slice OwnStateIn(const Slice& packed);

 private:
  [[nodiscard]] std::string PackHead(const Slice& own_state) const;
  void Remember(std::span<const Slice> job);
  pb::Decision Weigh(const pb::Outcome& outcome, const Slice& gradient);
  // Calls visit(segment, floats) for each segment of that kind, in strides.
  void ForEach(Segment::Kind kind, const auto& visit) const;

  bool keeps_buffers_;
  bool remembers_;
  Shard shard_;
  Slice anchor_;  // The job's weights, as last read.
  Slice scratch_;
  std::string carried_;
  bool has_weights_ = false;
};

}  // namespace paceline
