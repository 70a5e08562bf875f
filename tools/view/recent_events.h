// The newest of a job's events. Routine kinds are counted apart, so that a thousand checkpoints or
// joins cannot push a fault out.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

#include "proto/insight.pb.h"

namespace paceline {

class RecentEvents {
 public:
  static constexpr size_t kMaxOfEachSort = 400;

  void Add(pb::Event event);

  // In the order in which they came.
  [[nodiscard]] std::vector<const pb::Event*> InOrder() const;
  // Those that were dropped too.
  [[nodiscard]] uint64_t count() const { return count_; }

 private:
  enum Sort : uint8_t { kCheckpoints, kJoins, kStraggling, kOthers, kSorts };
  static Sort SortOf(pb::Event::Kind kind);

  std::array<std::map<uint64_t, pb::Event>, kSorts> kept_;  // By their numbers.
  uint64_t count_ = 0;
};

}  // namespace paceline
