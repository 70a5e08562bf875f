// Counts how often each sample is used in each epoch, with a bit for each sample of an open epoch.
//
// Time and memory are bounded by a budget of samples. An epoch that does not fit in what is left of
// it is not counted, and the totals say how many samples that leaves out.
#pragma once

#include <boost/icl/interval_set.hpp>
#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "core/model/sample_order.h"

namespace paceline {

class Coverage {
 public:
  // Seconds of work, and 16 MiB of bits.
  static constexpr uint64_t kDefaultBudget = uint64_t{1} << 27;

  struct Totals {
    uint64_t counted = 0;  // Uses of a sample, each the only one in its epoch.
    uint64_t uncounted = 0;
    uint64_t whole_epochs = 0;
    uint64_t dropped = 0;  // What drop_last left out of those.
    uint64_t unfinished_epochs = 0;
    uint64_t unused = 0;  // What those have not reached.
  };

  // The loops must be valid and in order.
  Coverage(std::vector<Loop> loops, uint64_t seed, uint32_t micro_batches,
           uint64_t budget = kDefaultBudget);

  // Uses the samples that these micro-batches have in these local steps of one loop, and returns
  // how many that is. DataLoss names the first that its epoch has used before.
  absl::StatusOr<uint64_t> Add(Range local_steps, std::span<const MicroBatch> micro_batches);

  [[nodiscard]] Totals totals() const;

 private:
  // Loops whose sizes differ are over different data, so they share no epoch.
  struct Data {
    uint64_t size = 0;
    uint64_t usable = 0;  // In an epoch.
    auto operator<=>(const Data&) const = default;
  };
  struct Epoch {
    std::vector<bool> used;
    uint64_t count = 0;
  };
  struct Epochs {
    std::map<uint64_t, Epoch> open;
    boost::icl::interval_set<uint64_t> whole;
  };

  // Null if it is past the budget.
  Epoch* Open(Epochs& epochs, uint64_t number, uint64_t size);

  std::vector<Loop> loops_;
  uint64_t seed_;
  uint32_t micro_batches_;
  uint64_t budget_;
  std::map<Data, Epochs> epochs_;
  Totals totals_;
};

}  // namespace paceline
