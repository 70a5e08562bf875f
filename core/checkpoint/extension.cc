#include "core/checkpoint/extension.h"

#include <fmt/core.h>

#include <utility>

#include "core/base/status_macros.h"
#include "core/model/agenda.h"
#include "core/model/mode.h"

namespace paceline {
namespace {

absl::Status CheckLastRoundIsWhole(uint64_t local_steps, const pb::JobSpec& spec) {
  if (local_steps % RoundLength(spec) == 0) return absl::OkStatus();
  return absl::FailedPreconditionError(
      fmt::format("more steps would change the last round, which had only {} of {} local steps",
                  local_steps % RoundLength(spec), RoundLength(spec)));
}

}  // namespace

void ApplyExtensions(const pb::History& history, pb::Manifest& manifest) {
  pb::Declaration& declaration = *manifest.mutable_declaration();
  Stages& stages = *manifest.mutable_stages();
  for (const Extension& extension : history.extensions()) {
    if (!IsStaged(declaration) && declaration.steps() < extension.steps()) {
      declaration.set_steps(extension.steps());
      declaration.set_local_steps(extension.local_steps());
    }
    if (HasEnded(manifest) && LastStep(manifest) <= extension.step()) stages.RemoveLast();
    const auto index = static_cast<int>(extension.loop().index());
    if (index >= 0 && index < stages.size() && IsLonger(stages[index], extension.loop().stage())) {
      // The calls after the loop will run again, at its new end.
      stages.erase(stages.begin() + index, stages.end());
      *stages.Add() = extension.loop().stage();
    }
  }
}

absl::StatusOr<Extension> ExtendTo(uint64_t local_steps, const pb::JobSpec& spec,
                                   const pb::Manifest& newest) {
  const pb::Schedule& schedule = spec.optimizer().schedule();
  if (schedule.has_cosine() &&
      std::cmp_greater(newest.step() * RoundLength(spec), schedule.warmup_steps())) {
    return absl::FailedPreconditionError(
        "more steps would change the rates of those already taken, since a cosine decay spans the "
        "whole job");
  }
  const pb::Declaration& declaration = newest.declaration();
  if (newest.step() == declaration.steps()) {
    RETURN_IF_ERROR(CheckLastRoundIsWhole(LocalLength(declaration), spec));
  }
  Extension extension;
  extension.set_step(declaration.steps());
  extension.set_steps(Rounds(local_steps, RoundLength(spec)));
  if (spec.mode() == pb::MODE_DILOCO) extension.set_local_steps(local_steps);
  return extension;
}

absl::StatusOr<Extension> ExtendLoop(const pb::Stage& recorded, const pb::Proposal& longer,
                                     const pb::JobSpec& spec) {
  RETURN_IF_ERROR(CheckLastRoundIsWhole(LocalLength(recorded), spec));
  Extension extension;
  extension.set_step(EndOf(recorded));
  *extension.mutable_loop() = longer;
  return extension;
}

bool IsLonger(const pb::Stage& recorded, const pb::Stage& stage) {
  pb::Stage shortened = stage;
  shortened.set_steps(recorded.steps());
  shortened.set_local_steps(recorded.local_steps());
  return LocalLength(stage) > LocalLength(recorded) && Describe(shortened) == Describe(recorded);
}

}  // namespace paceline
