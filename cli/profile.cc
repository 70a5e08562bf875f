#include "cli/profile.h"

#include <fmt/format.h>

#include <chrono>
#include <set>
#include <thread>
#include <utility>
#include <vector>

#include "cli/control.h"
#include "cli/output_file.h"
#include "core/base/printable.h"
#include "core/base/status_macros.h"
#include "core/checkpoint/job_directory.h"
#include "io/posix/disk.h"
#include "tools/timeline/merge.h"

namespace paceline {
namespace {

using Traces = std::vector<timeline::TraceFile>;

constexpr auto kTracePollInterval = std::chrono::milliseconds(100);
// How long no trace must have come: if every member's last is there, for those of its trainers, and
// if not, to give up on the rest.
constexpr auto kQuietWhenWhole = std::chrono::milliseconds(500);
constexpr auto kQuietOtherwise = std::chrono::seconds(10);

absl::StatusOr<Traces> TracesOfSteps(Disk& disk, const std::string& directory, uint64_t from,
                                     uint64_t to) {
  ASSIGN_OR_RETURN(Traces traces, timeline::FindTraces(disk, directory));
  std::erase_if(traces, [&](const auto& trace) { return trace.step < from || trace.step > to; });
  return traces;
}

absl::StatusOr<Traces> RecordTraces(Disk& disk, const std::string& directory, uint32_t steps) {
  ASSIGN_OR_RETURN(const Recording recording, RecordSteps({.directory = directory}, steps));
  size_t count = 0;
  for (auto changed = std::chrono::steady_clock::now();;
       std::this_thread::sleep_for(kTracePollInterval)) {
    ASSIGN_OR_RETURN(Traces traces, TracesOfSteps(disk, directory, recording.from, recording.to));
    const auto now = std::chrono::steady_clock::now();
    if (std::exchange(count, traces.size()) != traces.size()) changed = now;
    std::set<std::string> missing(recording.processes.begin(), recording.processes.end());
    for (const timeline::TraceFile& trace : traces) {
      if (trace.step == recording.to) missing.erase(trace.process.name());
    }
    if (now - changed < (missing.empty() ? kQuietWhenWhole : kQuietOtherwise)) continue;
    if (traces.empty()) {
      return absl::NotFoundError(
          fmt::format("the job has left no trace of steps {} to {}", recording.from, recording.to));
    }
    if (!missing.empty()) {
      fmt::print(stderr, "warning: no trace of step {} came from {}\n", recording.to,
                 fmt::join(missing, ", "));
    }
    return traces;
  }
}

absl::StatusOr<Traces> ExistingTraces(Disk& disk, const std::string& directory,
                                      std::optional<uint64_t> step) {
  RETURN_IF_ERROR(disk.List(directory).status());
  ASSIGN_OR_RETURN(Traces traces, timeline::FindTraces(disk, directory));
  if (traces.empty()) {
    return absl::NotFoundError(
        fmt::format("{} has no traces. While its job runs, add --record 3 to trace the next three "
                    "steps; or start the job with --set 'spec.profile.steps=[7]'",
                    directory));
  }
  const uint64_t first = traces.front().step;
  const uint64_t last = traces.back().step;
  std::erase_if(traces, [&](const auto& trace) { return step && trace.step != step; });
  if (!traces.empty()) return traces;
  return absl::NotFoundError(
      fmt::format("{} has no trace of step {}: the first is of step {}, and the last of step {}",
                  directory, step.value_or(0), first, last));
}

}  // namespace

absl::StatusOr<ExitStatus> Profile(const std::string& directory, const ProfileOptions& options) {
  Disk disk;
  ASSIGN_OR_RETURN(const Traces traces, options.record
                                            ? RecordTraces(disk, directory, *options.record)
                                            : ExistingTraces(disk, directory, options.step));
  const std::string output =
      options.output.empty() ? ProfilesPath(directory) + "/merged.json" : options.output;
  RETURN_IF_ERROR(
      CheckOutput(output, "a trace", FileStartsWith(disk, output, R"({"displayTimeUnit")")));
  ASSIGN_OR_RETURN(const timeline::Summary summary, timeline::Merge(disk, traces, output));
  for (const std::string& damage : summary.damaged) {
    fmt::print(stderr, "warning: {}\n", Printable(damage));
  }
  fmt::print("{}", options.json ? PrintableJson(timeline::ToJson(summary)) + "\n"
                                : PrintableLines(timeline::ToText(summary)));
  return summary.damaged.empty() ? kExitSucceeded : kExitFailed;
}

}  // namespace paceline
