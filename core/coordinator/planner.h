// What the coordinator asks of whoever forecasts a job's memory, disk and traffic. None of its
// answers can change a bit of the result. tools/planning has the implementation.
#pragma once

#include <vector>

#include "absl/status/status.h"
#include "core/checkpoint/job_directory.h"
#include "core/membership/members.h"

namespace paceline {

class Planner {
 public:
  virtual ~Planner() = default;

  // Is called before each plan goes out, so it must be cheap unless something has changed. It may
  // turn a worker away. An error says why the job is refused.
  virtual absl::Status Review(const JobDirectory& directory, const pb::Plan& plan,
                              Members& members) = 0;
  // How far the job's tables may grow.
  [[nodiscard]] virtual const pb::Allowance& allowance() const = 0;
  // How many of the workers that all-reduce are to hold each chunk's state, or 0 for all.
  [[nodiscard]] virtual uint32_t state_copies() const = 0;
  // Over which servers to split each table, in a generation that starts from that checkpoint.
  [[nodiscard]] virtual std::vector<pb::Spread> Spreads(const pb::Manifest& origin,
                                                        const pb::JobSpec& spec) const = 0;
  virtual void Describe(pb::Status& status) const = 0;
};

}  // namespace paceline
