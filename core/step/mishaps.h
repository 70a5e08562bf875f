// Counts the errors of micro-batches that could still have counted.
#pragma once

#include <fmt/core.h>

#include <map>
#include <set>
#include <string>
#include <utility>

#include "core/types.h"
#include "proto/protocol.pb.h"

namespace paceline {

class Mishaps {
 public:
  void Add(const pb::Mishap& mishap) {
    std::set<uint64_t>& attempts = attempts_[{mishap.step(), mishap.micro_batch()}];
    attempts.insert(mishap.attempt());
    if (attempts.size() < kMaxAttempts || !failure_.empty()) return;
    failure_ = fmt::format("micro-batch {} of step {} failed {} times: {}", mishap.micro_batch(),
                           mishap.step(), kMaxAttempts, mishap.error());
  }
  // Those steps are committed.
  void Forget(Range steps) {
    attempts_.erase(attempts_.lower_bound({steps.begin, 0}), attempts_.lower_bound({steps.end, 0}));
  }

  // Why the job cannot go on, or empty.
  [[nodiscard]] const std::string& failure() const { return failure_; }

 private:
  static constexpr size_t kMaxAttempts = 3;

  std::map<std::pair<uint64_t, uint32_t>, std::set<uint64_t>> attempts_;
  std::string failure_;
};

}  // namespace paceline
