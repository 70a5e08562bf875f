// A ledger of any length in bounded memory: its steps in buckets, whose neighbours merge whenever
// there are too many. A bucket keeps each value's extremes, so a spike of one step stays visible.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tools/view/tail.h"

namespace paceline {

namespace pb {
class StepRecord;
}

// Of the finite values that were added.
struct ValueStats {
  double sum = 0;
  double low = std::numeric_limits<double>::infinity();
  double high = -std::numeric_limits<double>::infinity();
  uint64_t count = 0;

  void Add(double value);
  ValueStats& operator+=(const ValueStats& other);
};

// A trainer's contributions.
struct Effort {
  double seconds = 0;
  uint64_t count = 0;

  Effort& operator+=(const Effort& other);
};

struct StepBucket {
  uint64_t first_step = 0;
  uint64_t last_step = 0;
  // Unix seconds, of the commit before its first step and of its last.
  double begin = 0;
  double end = 0;
  uint64_t steps = 0;
  uint64_t samples = 0;
  uint64_t skipped = 0;
  uint64_t nonfinite = 0;
  ValueStats loss, grad_norm, lr, step_seconds;
  // By the places in History::names() and History::trainers(). Either may end early.
  std::vector<ValueStats> logged;
  std::vector<Effort> efforts;
  LineMark mark;  // Of its last line.

  StepBucket& operator+=(const StepBucket& next);
};

// Numbers its keys as they come, up to a limit.
template <typename Key, size_t Limit>
class Places {
 public:
  static constexpr size_t kLimit = Limit;

  std::optional<size_t> Of(const Key& key) {
    if (const auto found = places_.find(key); found != places_.end()) return found->second;
    if (places_.size() < Limit) return places_.emplace(key, places_.size()).first->second;
    overflowed_ = true;
    return std::nullopt;
  }
  [[nodiscard]] const std::map<Key, size_t>& all() const { return places_; }
  [[nodiscard]] bool overflowed() const { return overflowed_; }

 private:
  std::map<Key, size_t> places_;
  bool overflowed_ = false;
};

class History {
 public:
  static constexpr size_t kMaxBuckets = 512;
  using Names = Places<std::string, 64>;
  using Trainers = Places<uint32_t, 4096>;

  // The record's time must be finite.
  void Add(const pb::StepRecord& record, const LineMark& mark);
  // Drops at least what `ledger` no longer holds, and returns the last line that is kept.
  LineMark RewindTo(File& ledger);

  [[nodiscard]] const std::vector<StepBucket>& buckets() const { return buckets_; }
  [[nodiscard]] uint64_t last_step() const;
  [[nodiscard]] const Names& names() const { return names_; }
  [[nodiscard]] const Trainers& trainers() const { return trainers_; }

 private:
  StepBucket& BucketFor(const pb::StepRecord& record);

  std::vector<StepBucket> buckets_;
  uint64_t width_ = 1;  // The steps in each bucket but the last.
  Names names_;
  Trainers trainers_;
};

}  // namespace paceline
