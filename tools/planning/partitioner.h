// Chooses over how many servers to split each table, and which.
#pragma once

#include <cstdint>
#include <vector>

#include "proto/job.pb.h"
#include "proto/model.pb.h"

namespace paceline {

struct Partitioning {
  enum class Reason : uint8_t {
    kGiven,   // By the spec.
    kGrowth,  // A keyed table may reach any size.
    kBytes,   // Fewer partitions would leave the servers' memory uneven.
    kTime,    // The cost model expects the shortest step.
  };

  pb::Spread spread;
  Reason reason = Reason::kTime;
};

// By table. The spec must have a decided strategy with servers.
std::vector<Partitioning> Partition(const pb::Declaration& declaration, const pb::JobSpec& spec,
                                    const pb::Survey& survey);

}  // namespace paceline
