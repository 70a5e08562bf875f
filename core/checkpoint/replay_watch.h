// Remembers the steps that a rollback cuts from the ledger, and compares their replay with them.
//
// It goes by the gradient's norm, which is summed exactly, and so is the same for the same bits.
#pragma once

#include <cmath>
#include <cstdint>
#include <map>
#include <optional>
#include <utility>

#include "core/base/types.h"
#include "proto/model.pb.h"

namespace paceline {

class ReplayWatch {
 public:
  // Whether to remember the line that is so many after the cut. A step that differs changes all
  // later ones, so a long replay needs only a sample.
  static bool Wants(uint64_t distance) {
    return distance <= kFirstLines || distance % kStride == 0;
  }

  void OnUndone(const pb::StepRecord& record) { norms_[record.step()] = record.grad_norm(); }
  // In the ledger's order.
  void OnWritten(const pb::StepRecord& record) {
    const auto before = norms_.extract(record.step());
    if (!before || before.mapped() == record.grad_norm()) return;
    if (!std::isfinite(before.mapped()) && !std::isfinite(record.grad_norm())) return;
    norms_.clear();
    difference_ = Step{record.step()};
  }
  // The first step that has differed since the last call.
  std::optional<Step> TakeDifference() { return std::exchange(difference_, std::nullopt); }

 private:
  static constexpr uint64_t kFirstLines = 1024;
  static constexpr uint64_t kStride = 64;

  std::map<uint64_t, double> norms_;  // By step.
  std::optional<Step> difference_;
};

}  // namespace paceline
