#include "tools/audit/ledger_audit.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "core/base/status_macros.h"
#include "core/model/mode.h"
#include "core/spec/limits.h"

namespace paceline {
namespace {

// A trainer holds one run of batches, and those of lost trainers are handed out first.
constexpr size_t kMaxOvertakenRuns = size_t{2} * kMaxWorkers * kMaxTrainersPerWorker;

template <typename... Args>
absl::Status Breach(fmt::format_string<Args...> format, Args&&... args) {
  return absl::DataLossError(fmt::format(format, std::forward<Args>(args)...));
}

absl::Status CheckLockstepWeights(const pb::StepRecord& record) {
  const uint64_t due = record.step() - 1;
  for (const pb::Contribution& each : record.contributions()) {
    if (each.weights_step() == due) continue;
    return Breach("micro-batch {} is {}: expected the weights of step {}, found those of step {}",
                  each.micro_batch(), each.weights_step() < due ? "stale" : "ahead of its step",
                  due, each.weights_step());
  }
  return absl::OkStatus();
}

}  // namespace

LedgerAudit::LedgerAudit(const RunFiles& run, uint64_t sample_budget)
    : spec_(run.spec()),
      last_step_(LastStep(run)),
      agenda_(run.declaration(), spec_, run.stages()),
      coverage_(run.loops, spec_.seed(), spec_.micro_batches(), sample_budget) {
  if (run.declaration().replicated() || std::ranges::any_of(run.stages(), &pb::Stage::sampled)) {
    totals_.program_chose_samples = 0;
  }
}

absl::Status LedgerAudit::Add(const pb::StepRecord& record) {
  const Step step{record.step()};
  if (step > last_step_) return Breach("the job has only {} steps", uint64_t{last_step_});
  ASSIGN_OR_RETURN(const std::vector<MicroBatch> micro_batches, CheckEachOnce(record));
  const bool free = IsAsynchronous(spec_);
  RETURN_IF_ERROR(free ? AddPush(step, record.contributions(0)) : CheckLockstepWeights(record));

  const Step batch{free ? record.contributions(0).batch() : record.step()};
  uint64_t samples = record.samples();
  if (totals_.program_chose_samples) {
    *totals_.program_chose_samples += samples;
  } else {
    ASSIGN_OR_RETURN(samples, coverage_.Add(agenda_.LocalSteps(batch), micro_batches));
  }
  if (record.samples() != samples) {
    return Breach("expected {} samples, found {}", samples, record.samples());
  }
  if (record.check().micro_batches() > micro_batches.size()) {
    return Breach("expected at most {} checked micro-batches, found {}", micro_batches.size(),
                  record.check().micro_batches());
  }
  totals_.checked_micro_batches += record.check().micro_batches();
  if (record.check().whole()) totals_.last_whole_check = step;
  totals_.steps = step;
  totals_.contributions += micro_batches.size();
  if (record.skipped()) {
    ++totals_.skipped_steps;
    totals_.skipped_samples += samples;
  }
  return absl::OkStatus();
}

std::vector<Range> LedgerAudit::overtaken() const {
  std::vector<Range> gaps;
  uint64_t next = 1;
  for (const auto& run : batches_) {
    if (boost::icl::first(run) > next) gaps.push_back({next, boost::icl::first(run)});
    next = boost::icl::last_next(run);
  }
  return gaps;
}

LedgerAudit::Totals LedgerAudit::totals() const {
  Totals totals = totals_;
  totals.samples = coverage_.totals();
  return totals;
}

absl::StatusOr<std::vector<MicroBatch>> LedgerAudit::CheckEachOnce(
    const pb::StepRecord& record) const {
  std::vector<uint32_t> times(IsAsynchronous(spec_) ? 1
                                                    : agenda_.MicroBatches(Step{record.step()}));
  for (const pb::Contribution& each : record.contributions()) {
    if (each.micro_batch() >= times.size()) {
      return Breach("expected micro-batches 0 to {}, found micro-batch {}", times.size() - 1,
                    each.micro_batch());
    }
    ++times[each.micro_batch()];
  }
  std::vector<MicroBatch> micro_batches;
  for (uint32_t i = 0; i < times.size(); ++i) {
    if (times[i] != 1) {
      return Breach("micro-batch {} is {}: expected 1 contribution, found {}", i,
                    times[i] == 0 ? "missing" : "repeated", times[i]);
    }
    micro_batches.push_back(MicroBatch{i});
  }
  return micro_batches;
}

absl::Status LedgerAudit::AddPush(Step step, const pb::Contribution& push) {
  if (!push.has_batch() || !push.has_staleness()) {
    return Breach("its contribution lacks a `batch` or a `staleness`");
  }
  if (push.batch() < 1 || push.batch() > last_step_) {
    return Breach("expected a batch from 1 to {}, found batch {}", uint64_t{last_step_},
                  push.batch());
  }
  if (boost::icl::contains(batches_, push.batch())) {
    return Breach("batch {} is repeated: an earlier step has used it", push.batch());
  }
  batches_.add(push.batch());
  if (boost::icl::interval_count(batches_) > kMaxOvertakenRuns) {
    return Breach("more batches have been overtaken than a job's trainers can hold");
  }
  const uint64_t now = step - 1;
  if (push.weights_step() > now) {
    return Breach("batch {} is ahead of its step: expected weights up to step {}, found step {}",
                  push.batch(), now, push.weights_step());
  }
  const uint64_t staleness = now - push.weights_step();
  if (IsTooStale(spec_, push.weights_step(), now)) {
    return Breach("batch {} is stale: expected weights at most {} steps old, found {} (of step {})",
                  push.batch(), spec_.async().max_staleness(), staleness, push.weights_step());
  }
  if (push.staleness() != staleness && !ContinuesPush(step, push)) {
    return Breach("batch {} has the weights of step {}: expected a staleness of {}, found {}",
                  push.batch(), push.weights_step(), staleness, push.staleness());
  }
  last_push_ = push;
  totals_.highest_staleness = std::max(totals_.highest_staleness, push.staleness());
  return absl::OkStatus();
}

// In `easgd` a push has a line for each of its local steps, all with the staleness of the first.
bool LedgerAudit::ContinuesPush(Step step, const pb::Contribution& push) const {
  const uint64_t lines = step - (last_push_.weights_step() + last_push_.staleness());
  return spec_.mode() == pb::MODE_EASGD && std::cmp_less_equal(lines, spec_.easgd().period()) &&
         push.batch() == last_push_.batch() + 1 && push.trainer() == last_push_.trainer() &&
         push.weights_step() == last_push_.weights_step() &&
         push.staleness() == last_push_.staleness();
}

}  // namespace paceline
