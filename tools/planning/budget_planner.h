// Keeps a job within its memory and disk: refuses one that cannot fit, turns away a worker that is
// too small for it, and says how far its tables may grow.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/coordinator/planner.h"
#include "tools/planning/forecast.h"

namespace paceline {

class BudgetPlanner final : public Planner {
 public:
  // `memory_bytes` is what the coordinator's own process has, or 0.
  explicit BudgetPlanner(uint64_t memory_bytes) : memory_bytes_(memory_bytes) {}

  absl::Status Review(const JobDirectory& directory, const pb::Plan& plan,
                      Members& members) override;
  [[nodiscard]] const pb::Allowance& allowance() const override { return allowance_; }
  [[nodiscard]] uint32_t state_copies() const override;
  [[nodiscard]] std::vector<pb::Spread> Spreads(const pb::Manifest& origin,
                                                const pb::JobSpec& spec) const override;
  void Describe(pb::Status& status) const override;

 private:
  // Before checkpoint 0.
  absl::Status ReviewStart(const pb::JobSpec& spec, Members& members);
  // Returns the least budget among the workers that stay.
  uint64_t ReviewWorkers(const pb::JobSpec& spec, Members& members);
  [[nodiscard]] pb::Budgets Known(const pb::JobSpec& spec, const Members& members) const;

  uint64_t memory_bytes_;
  uint64_t worker_budget_ = 0;
  // What the forecast and the allowance were last made from.
  std::vector<uint64_t> forecast_key_;
  std::vector<uint64_t> allowance_key_;
  Prospect prospect_;
  pb::Forecast forecast_;
  pb::Allowance allowance_;
  bool admitted_ = false;
  std::string last_refusal_;  // Why a worker was last turned away.
};

}  // namespace paceline
