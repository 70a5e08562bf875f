#include "tools/view/outcome.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/base/status_macros.h"
#include "core/checkpoint/file_names.h"
#include "core/checkpoint/job_directory.h"
#include "core/spec/strategy.h"

namespace paceline {
namespace {

absl::Status ReadIdentity(FileSystem& files, const std::string& directory, Present& present) {
  pb::JobState state;
  RETURN_IF_ERROR(ReadSealed(kJobStateFormat, files, JobStatePath(directory), state));
  const pb::JobSpec& spec = state.job().spec();
  present.trainers_per_worker = std::max(1, spec.workers().trainers());
  present.status.set_name(state.job().name());
  if (spec.has_steps()) present.status.set_steps(spec.steps());
  if (spec.strategy() != pb::STRATEGY_AUTO) {
    present.status.set_strategy(StrategyWord(spec.strategy()));
  }
  return absl::OkStatus();
}

// What a job without a result came to, as far as its events tell.
std::string StateByEvents(const RecentEvents& events) {
  std::string state = "Unfinished";
  for (const pb::Event* event : events.InOrder()) {
    if (event->kind() == pb::Event::KIND_STARTED) state = "Unfinished";
    if (event->kind() == pb::Event::KIND_ENDED) state = event->cause();
  }
  return state;
}

}  // namespace

Present ReadToTheEnd(FileSystem& files, const std::string& directory, RunView& view) {
  Present present;
  const auto note = [&](const absl::Status& read) {
    if (!read.ok()) present.damage.emplace_back(read.message());
  };
  note(ReadIdentity(files, directory, present));
  // Before the ledger, which is complete by the time that there is a result.
  const absl::StatusOr<pb::Result> result = ReadResult(files, directory);
  if (!absl::IsNotFound(result.status())) note(result.status());

  while (view.Advance()) {
  }
  pb::Status& status = present.status;
  const uint64_t last_step = view.history().last_step();
  status.set_step(result.ok() && result->step() > 0 ? result->step() : last_step);
  status.set_state(result.ok() ? result->state() : StateByEvents(view.events()));
  if (result.ok() && result->has_message()) status.set_message(result->message());
  if (result.ok()) *status.mutable_metrics() = result->metrics();
  if (result.ok() && result->has_checked_micro_batches()) {
    status.set_checked_micro_batches(result->checked_micro_batches());
    *status.mutable_quarantines() = result->quarantines();
  }
  if (result.ok() && result->has_not_repeatable_because()) {
    status.add_warnings("the job is not repeatable, because " + result->not_repeatable_because());
  }
  if (status.state() == "Succeeded") {
    status.set_steps(status.step());
    if (last_step != status.step()) {
      present.damage.push_back(fmt::format("{} ends at step {}, but the job took {}",
                                           LedgerPath(directory), last_step, status.step()));
    }
  }
  return present;
}

}  // namespace paceline
