// The rows of a job's tables, as libpaceline gives them to the task at hand.
#pragma once

#include <span>

#include "absl/status/status.h"
#include "trainer/builtin/model.h"
#include "trainer/paceline.h"

namespace paceline {

// Turns the result of a libpaceline call into a status.
absl::Status CallStatus(int result);

class WorkerRows final : public TableRows {
 public:
  explicit WorkerRows(paceline_trainer* trainer) : trainer_(trainer) {}

  absl::Status Prefetch(std::span<const Ids> lists) override;
  absl::Status Gather(const Ids& ids, std::span<float> rows) override;
  absl::Status Scatter(const Ids& ids, std::span<const float> gradients) override;

 private:
  paceline_trainer* const trainer_;
};

}  // namespace paceline
