// Holds each line of a ledger to the rules of its job's mode.
#pragma once

#include <boost/icl/interval_set.hpp>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "tools/audit/coverage.h"
#include "tools/audit/run_files.h"

namespace paceline {

class LedgerAudit {
 public:
  struct Totals {
    uint64_t steps = 0;
    uint64_t contributions = 0;
    uint64_t checked_micro_batches = 0;
    uint64_t last_whole_check = 0;  // Its step.
    uint64_t skipped_steps = 0;
    uint64_t skipped_samples = 0;
    uint64_t highest_staleness = 0;
    Coverage::Totals samples;
    // In place of those, if the job's files do not show which samples a step had: how many.
    std::optional<uint64_t> program_chose_samples;
  };

  // `run` must outlive it.
  LedgerAudit(const RunFiles& run, uint64_t sample_budget);

  // Takes the records of steps 1, 2, 3 and so on. DataLoss says what is wrong with this one.
  absl::Status Add(const pb::StepRecord& record);

  // In `async` and `easgd`, the batches that later ones have overtaken so far.
  [[nodiscard]] std::vector<Range> overtaken() const;
  [[nodiscard]] Totals totals() const;

 private:
  // Returns the step's micro-batches.
  [[nodiscard]] absl::StatusOr<std::vector<MicroBatch>> CheckEachOnce(
      const pb::StepRecord& record) const;
  absl::Status AddPush(Step step, const pb::Contribution& push);
  [[nodiscard]] bool ContinuesPush(Step step, const pb::Contribution& push) const;

  const pb::JobSpec& spec_;
  Step last_step_;
  Agenda agenda_;
  Coverage coverage_;
  boost::icl::interval_set<uint64_t> batches_;
  pb::Contribution last_push_;
  Totals totals_;
};

}  // namespace paceline
