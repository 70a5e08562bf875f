// Counts the errors of micro-batches that could still have counted.
#pragma once

#include <fmt/core.h>

#include <map>
#include <set>
#include <string>
#include <utility>

#include "core/base/types.h"
#include "proto/protocol.pb.h"

namespace paceline {

class TaskErrors {
 public:
  void Add(const pb::TaskError& task_error) {
    std::set<uint64_t>& attempts = attempts_[{task_error.step(), task_error.micro_batch()}];
    attempts.insert(task_error.attempt());
    if (attempts.size() < kMaxAttempts || !failure_.empty()) return;
    failure_ =
        fmt::format("micro-batch {} of step {} failed {} times: {}", task_error.micro_batch(),
                    task_error.step(), kMaxAttempts, task_error.error());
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
