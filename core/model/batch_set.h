// The batches whose pushes have counted, in a job where they do so out of order. Batches are
// numbered from 1, like the steps that would use them in lockstep.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "core/base/types.h"
#include "proto/model.pb.h"

namespace paceline {

class BatchSet {
 public:
  BatchSet() = default;
  // The snapshot must be valid.
  explicit BatchSet(const pb::Snapshot& snapshot) : end_(snapshot.step() + 1) {
    for (int i = 0; i + 1 < snapshot.missing_size(); i += 2) {
      end_ += missing_.emplace_back(Range{snapshot.missing(i), snapshot.missing(i + 1)}).size();
    }
  }

  // Whether none of them has.
  [[nodiscard]] bool Lacks(Range batches) const {
    return batches.begin >= end_ ||
           std::ranges::any_of(missing_, [&](Range run) { return run.Contains(batches); });
  }

  // Needs Lacks().
  void Add(Range batches) {
    std::vector<Range> runs = std::move(missing_);
    runs.push_back({end_, std::max(end_, batches.begin)});
    end_ = std::max(end_, batches.end);
    missing_.clear();
    for (const Range run : runs) {
      for (const Range rest :
           {run.Intersect({0, batches.begin}), run.Intersect({batches.end, end_})}) {
        if (!rest.empty()) missing_.push_back(rest);
      }
    }
  }

  // Past the highest that has counted, and the runs before that which have not.
  [[nodiscard]] uint64_t end() const { return end_; }
  [[nodiscard]] const std::vector<Range>& missing() const { return missing_; }
  [[nodiscard]] uint64_t oldest_open() const { return missing_.empty() ? end_ : missing_[0].begin; }

 private:
  uint64_t end_ = 1;
  std::vector<Range> missing_;
};

}  // namespace paceline
