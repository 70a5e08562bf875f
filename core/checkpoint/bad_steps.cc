#include "core/checkpoint/bad_steps.h"

#include <cmath>

namespace paceline {
namespace {

BadStep::Cause CauseOf(const pb::StepRecord& record) {
  using enum BadStep::Cause;
  if (!record.skipped()) return kLoss;
  if (record.has_nonfinite_local()) return kGradient;
  // A scale applies after the loss, so a lower one cannot mend that.
  if (record.rescaling() && !record.nonfinite_loss()) return kRescaling;
  return std::isfinite(record.grad_norm()) ? kWeightless : kGradient;
}

}  // namespace

bool BadSteps::MayConcern(std::string_view line) {
  return line.find(":true") != std::string_view::npos ||
         line.find(R"("nonfiniteLocal")") != std::string_view::npos;
}

void BadSteps::Add(const pb::StepRecord& record) {
  const Step line{record.step()};
  if (record.skipped()) ++skipped_;
  if (record.skipped() || record.nonfinite_loss()) steps_.push_back({line, line, CauseOf(record)});
  for (const uint64_t local : record.nonfinite_local().steps()) {
    local_steps_.push_back({line, local, BadStep::Cause::kLocal});
  }
}

void BadSteps::CutAfter(Step step) {
  for (; !steps_.empty() && steps_.back().line > step; steps_.pop_back()) {
    if (steps_.back().cause != BadStep::Cause::kLoss) --skipped_;
  }
  while (!local_steps_.empty() && local_steps_.back().line > step) local_steps_.pop_back();
}

}  // namespace paceline
