// Holds a forecast against a job's budgets.
#pragma once

#include <cstdint>
#include <string>

#include "proto/protocol.pb.h"
#include "tools/planning/forecast.h"

namespace paceline {

// A role's budget is the spec's, or else what its process has: 0 if that is unknown.
uint64_t BudgetOf(pb::Role role, const pb::JobSpec& spec, uint64_t memory_bytes);
// If every process has that much.
pb::Budgets BudgetsOf(const pb::JobSpec& spec, uint64_t memory_bytes);

// What does not fit, with the numbers and what to change. Empty if all does.
std::string Misfit(const pb::Forecast& forecast, const pb::Budgets& budgets,
                   const pb::JobSpec& spec);

// What the budgets leave to the tables. Those of a fixed size always get what they need.
pb::Allowance Allow(Prospect prospect, const pb::Budgets& budgets);

}  // namespace paceline
