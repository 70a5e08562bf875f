// The sizes of a job's parts, from which each of its forecasts is made.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "core/base/range_set.h"
#include "core/model/contents.h"
#include "tools/planning/forecast.h"

namespace paceline {

inline constexpr double kIdBytes = sizeof(uint64_t);

inline uint64_t Whole(double bytes) {
  return static_cast<uint64_t>(std::min(std::ceil(bytes), 0x1p60));
}
inline double Bytes(const RangeSet& floats) { return static_cast<double>(floats.bytes()); }
inline double RecordBytes(const Section& section) {
  return 4 * static_cast<double>(section.record_floats());
}

struct TableFacts {
  // The distinct rows that so many micro-batches read, if each draws its own at random.
  [[nodiscard]] double Distinct(double micro_batches) const {
    if (section.keyed || rows == 0) return micro_batches * read;
    const auto all = static_cast<double>(rows);
    return all * (1 - std::pow(1 - std::min(read / all, 1.0), micro_batches));
  }
  [[nodiscard]] double row_bytes() const { return 4 * static_cast<double>(section.width); }

  Section section;
  Section waiting_section;
  uint64_t rows = 0;
  uint64_t waiting = 0;
  double read = 0;  // By one micro-batch.
};

std::vector<TableFacts> FactsOf(const Prospect& prospect);

// All but the frozen weights.
RangeSet LiveFloats(const Prospect& prospect);
// How many workers hold each float of Prospect::divided.
double WorkerCopies(const Prospect& prospect);
// The state of the optimizers that trainers run: all of it, and the most that one trainer has.
double OwnState(const Prospect& prospect);
double OwnStateOfATrainer(const Prospect& prospect);
// The state of one trainer's optimizer, where it takes local steps.
double InnerState(const Prospect& prospect);

}  // namespace paceline
