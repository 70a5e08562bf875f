// A member's share of a resident model's checkpoint, on its way from one of its trainers.
//
// The trainer *captures* the share in a task, which is quick, and the steps go on. The bytes arrive
// later, as records: see trainer/paceline_gpu.h. A trainer's messages come in order, and it sends
// one share before it captures the next, so whatever follows a capture belongs to that.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "core/state/tensor_records.h"
#include "proto/protocol.pb.h"

namespace paceline {

// What a trainer is asked for. Its task has one for each tensor, and then one for all the rest.
enum class Wanted : char { kNothing, kAll, kIfChanged };

// The floats of a resident model whose present values only trainers have.
RangeSet TrainersWeights(const pb::Declaration& declaration, const Layout& layout);
// Asks for the tensors within `floats`. The `frozen` ones are known unless they have changed.
std::string DescribeShare(const Layout& layout, const RangeSet& floats, const RangeSet& frozen,
                          bool rest);
// The same share of a state that has been saved whole, in pieces. Its weights are not among them.
std::vector<Slice> CutShare(const Slice& state, const std::string& share);

class LateSave {
 public:
  // For the holder. Capture() returns true once a trainer has captured that share of that step.
  bool Capture(Step step, std::string share);
  void Cancel() { *this = {}; }
  // Whether a share of that step has been captured, and has not been lost with its trainer.
  [[nodiscard]] bool Has(Step step) const {
    return step == step_ && (copying() || stage_ == Stage::kArrived);
  }
  // Returns the records once, when they have arrived.
  std::optional<std::vector<TensorRecord>> Take(Step step);

  // For the site, which knows its trainers by their local rank.
  [[nodiscard]] bool wanted() const { return stage_ == Stage::kWanted; }
  [[nodiscard]] bool uncaptured() const { return wanted() || stage_ == Stage::kCapturing; }
  [[nodiscard]] bool copying() const { return stage_ == Stage::kCopying; }
  // Needs wanted().
  pb::Task TaskFor(size_t local_rank);
  void OnCaptured(size_t local_rank);
  void OnGone(size_t local_rank);
  // The trainers are about to leave the step.
  void OnUpdate();
  // Fails if that is not the share which was asked for.
  absl::Status OnArrived(size_t local_rank, const Slice& payload, const Layout& layout);

 private:
  enum class Stage : uint8_t { kNone, kWanted, kCapturing, kCopying, kArrived };

  Stage stage_ = Stage::kNone;
  Step step_{};
  std::string share_;
  size_t trainer_ = 0;
  std::vector<TensorRecord> records_;
};

}  // namespace paceline
