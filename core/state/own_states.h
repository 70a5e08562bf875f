// A member's share of the state of its replicas' own optimizers, as a record for each tensor.
//
// That state lives in the replicas, and is here only from when one has deposited it, or it has been
// copied from elsewhere, until those optimizers' next step.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "core/runtime/buffer.h"

namespace paceline {

class OwnStates {
 public:
  // The first record of a tensor counts. Its replica may have let the script change it since.
  void Add(uint32_t tensor, const Slice& record) {
    records_.try_emplace(tensor, record);
    wanted_.erase(tensor);
  }
  void OnStepped() {
    records_.clear();
    wanted_.clear();
    ++steps_;
  }

  [[nodiscard]] bool Has(uint32_t tensor) const { return records_.contains(tensor); }
  // Adds those that it lacks to wanted().
  void Want(std::span<const uint32_t> tensors) {
    for (const uint32_t tensor : tensors) {
      if (!Has(tensor)) wanted_.insert(tensor);
    }
  }
  // Wants them, and returns nothing unless it has them all.
  std::optional<std::vector<Slice>> Find(std::span<const uint32_t> tensors) {
    Want(tensors);
    std::vector<Slice> found;
    for (const uint32_t tensor : tensors) {
      if (Has(tensor)) found.push_back(records_[tensor]);
    }
    return found.size() == tensors.size() ? std::optional(found) : std::nullopt;
  }
  [[nodiscard]] const std::set<uint32_t>& wanted() const { return wanted_; }
  [[nodiscard]] uint64_t steps() const { return steps_; }

 private:
  std::map<uint32_t, Slice> records_;
  std::set<uint32_t> wanted_;
  uint64_t steps_ = 0;
};

}  // namespace paceline
