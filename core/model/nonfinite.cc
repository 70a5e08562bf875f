#include "core/model/nonfinite.h"

#include <algorithm>
#include <cmath>
#include <set>

namespace paceline {
namespace {

// Keeps a line of the ledger short, however long a round is.
constexpr int kMaxListedLocalSteps = 4096;

}  // namespace

void AddLocalStep(uint64_t step, const pb::StepRecord& local, pb::Outcome& round) {
  if (local.rescaling() && !local.nonfinite_loss()) return round.set_rescaling(true);
  const bool finite = std::isfinite(local.grad_norm()) && !local.nonfinite_loss();
  if (!finite && round.nonfinite_steps_size() < kMaxListedLocalSteps) {
    round.add_nonfinite_steps(step);
  }
}

void AddNonFinite(const pb::Outcome& outcome, pb::StepRecord& record) {
  if (outcome.rescaling() && record.skipped()) record.set_rescaling(true);
  if (outcome.nonfinite_steps().empty()) return;
  auto& listed = *record.mutable_nonfinite_local()->mutable_steps();
  std::set<uint64_t> all(listed.begin(), listed.end());
  all.insert(outcome.nonfinite_steps().begin(), outcome.nonfinite_steps().end());
  listed.Assign(all.begin(), all.end());
  listed.Truncate(std::min(listed.size(), kMaxListedLocalSteps));
}

}  // namespace paceline
