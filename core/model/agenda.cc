#include "core/model/agenda.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/base/status_macros.h"
#include "core/model/declaration.h"
#include "core/model/mode.h"
#include "proto/job.pb.h"
#include "proto/protocol.pb.h"

namespace paceline {
namespace {

Loop LoopOf(const pb::Stage& stage) {
  const uint64_t data_size = IsStream(stage) ? kMaxDataSize : stage.data_size();
  return {stage.step(),  data_size,       stage.batch_size(), stage.epoch(),
          stage.batch(), stage.shuffle(), stage.drop_last()};
}

}  // namespace

Agenda::Agenda(const pb::Declaration& declaration, const pb::JobSpec& spec, const Stages& stages)
    : seed_(spec.seed()),
      micro_batches_(spec.micro_batches()),
      round_length_(RoundLength(spec)),
      replicated_(declaration.replicated()) {
  if (!IsStaged(declaration)) {
    loops_.push_back({.loop = {.data_size = declaration.data_size(),
                               .batch_size = declaration.batch_size(),
                               .shuffle = declaration.shuffle(),
                               .drop_last = declaration.drop_last()},
                      .length = LocalLength(declaration)});
  }
  for (const pb::Stage& stage : stages) {
    if (stage.kind() != pb::Stage::KIND_LOOP) continue;
    Loop loop = LoopOf(stage);
    loop.step = std::max(stage.step(), stage.local_step());
    loops_.push_back({stage.step(), loop, LocalLength(stage)});
  }
}

Agenda::Agenda(const pb::Plan& plan) : Agenda(plan.declaration(), plan.spec(), plan.stages()) {}

Range Agenda::LocalSteps(Step step) const {
  const Entry& entry =
      *std::prev(std::ranges::lower_bound(loops_, uint64_t{step}, {}, &Entry::step));
  const uint64_t before = (step - entry.step - 1) * round_length_;
  const uint64_t first = entry.loop.step + 1;
  return {first + before, first + std::min(before + round_length_, entry.length)};
}

uint64_t Agenda::BatchSize(Step step) const {
  const Range local = LocalSteps(step);
  const SampleOrder order = OrderAt(local.begin);
  uint64_t samples = 0;
  for (uint64_t i = local.begin; i < local.end; ++i) samples += order.BatchSize(Step{i});
  return samples;
}

// Of two batches in a row, at most one is short, unless all are alike.
uint32_t Agenda::MicroBatches(Step step) const {
  if (replicated_) return micro_batches_;
  const Range local = LocalSteps(step);
  const SampleOrder order = OrderAt(local.begin);
  return std::max(order.MicroBatches(Step{local.begin}),
                  order.MicroBatches(Step{std::min(local.begin + 1, local.end - 1)}));
}

std::vector<uint64_t> Agenda::Samples(Step step, MicroBatch micro_batch) const {
  if (replicated_) return {};
  const SampleOrder order = OrderAt(step);
  if (micro_batch >= order.MicroBatches(step)) return {};
  return order.Samples(step, micro_batch);
}

SampleOrder Agenda::OrderAt(uint64_t local_step) const {
  const auto later = std::ranges::lower_bound(loops_, local_step, {},
                                              [](const Entry& entry) { return entry.loop.step; });
  return {std::prev(later)->loop, seed_, micro_batches_};
}

pb::Stage Reopened(pb::Stage loop) {
  loop.set_open(true);
  loop.set_steps(loop.local_steps());
  loop.clear_result();
  return loop;
}

absl::Status Validate(const pb::Stage& stage, Step step) {
  const bool loop = stage.kind() == pb::Stage::KIND_LOOP;
  if (!pb::Stage::Kind_IsValid(stage.kind()) || stage.step() != step ||
      (!loop && stage.steps() > 0)) {
    return absl::InvalidArgumentError(
        fmt::format("{} cannot follow step {}", Describe(stage), uint64_t{step}));
  }
  if (!loop) return absl::OkStatus();
  RETURN_IF_ERROR(
      ValidateLoop(LoopOf(stage), stage.has_open() ? stage.local_steps() : stage.steps()));
  if (std::cmp_greater(uint64_t{EndOf(stage)}, kMaxSteps)) {
    return absl::InvalidArgumentError(fmt::format("a job may have at most {} steps", kMaxSteps));
  }
  return absl::OkStatus();
}

absl::Status Validate(const Stages& stages) {
  Step step{};
  size_t bytes = 0;
  bool ended = false;
  for (const pb::Stage& stage : stages) {
    if (ended) return absl::InvalidArgumentError(Describe(stage) + " cannot follow the job's end");
    RETURN_IF_ERROR(Validate(stage, step));
    ended = stage.kind() == pb::Stage::KIND_END;
    step = EndOf(stage);
    bytes += stage.result().size();
  }
  if (stages.size() <= kMaxStages && bytes <= kMaxRecordedBytes) return absl::OkStatus();
  return absl::InvalidArgumentError(fmt::format(
      "a job may have at most {} loops and calls that run once, whose results may total {} bytes",
      kMaxStages, kMaxRecordedBytes));
}

std::string Describe(const pb::Stage& stage) {
  if (stage.kind() == pb::Stage::KIND_END) return "its end";
  if (stage.kind() != pb::Stage::KIND_LOOP) return "a call that runs once";
  const std::string data =
      IsStream(stage) ? "a stream" : fmt::format("{} samples", stage.data_size());
  return fmt::format("a loop of {} {} over {} in batches of {} (from batch {} of epoch {}{}{}{})",
                     LocalLength(stage), stage.counts_epochs() ? "epochs" : "steps", data,
                     stage.batch_size(), stage.batch(), stage.epoch(),
                     stage.shuffle() ? ", shuffled" : "",
                     stage.drop_last() ? ", with drop_last" : "",
                     stage.sampled() && !IsStream(stage) ? ", from a sampler" : "");
}

}  // namespace paceline
