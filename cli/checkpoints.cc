#include "cli/checkpoints.h"

#include <fmt/chrono.h>
#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <ranges>

#include "cli/help.h"
#include "cli/output_file.h"
#include "core/base/printable.h"
#include "core/base/status_macros.h"
#include "core/checkpoint/file_names.h"
#include "core/checkpoint/final_weights.h"
#include "core/checkpoint/import.h"
#include "core/checkpoint/job_directory.h"
#include "core/spec/json.h"
#include "io/s3/anywhere.h"
#include "io/s3/stored_job.h"
#include "proto/status.pb.h"

namespace paceline {
namespace {

// Their paths, by step.
absl::StatusOr<std::map<uint64_t, std::string>> FindCheckpoints(FileSystem& files,
                                                                const std::string& path) {
  ASSIGN_OR_RETURN(const std::vector<std::string> names, files.List(path));
  if (std::ranges::count(names, "manifest") > 0) {
    const absl::StatusOr<pb::Manifest> manifest =
        Checkpoint::ReadManifest(*StoreInFolder(files, ""), path);
    return std::map<uint64_t, std::string>{{manifest.ok() ? manifest->step() : 0, path}};
  }
  const CheckpointStore store(
      files, std::ranges::count(names, kCheckpointsName) > 0 ? CheckpointsPath(path) : path);
  ASSIGN_OR_RETURN(const std::vector<Step> steps, store.Steps());
  if (steps.empty()) {
    return absl::NotFoundError(path + " has no checkpoints: name a job's --out directory");
  }
  std::map<uint64_t, std::string> paths;
  for (const Step step : steps) paths[step] = store.PathOf(step);
  return paths;
}

void PrintTable(const pb::Inspection& inspection) {
  constexpr std::string_view kRow = "{:>10}  {:<19}  {:>10}  {}\n";
  fmt::print(kRow, "STEP", "WRITTEN (UTC)", "MB", "STATE");
  for (const pb::Inspection::Checkpoint& entry : inspection.checkpoints()) {
    if (!entry.whole()) {
      fmt::print(kRow, entry.step(), "", "", Printable(entry.problem()));
      continue;
    }
    fmt::print(kRow, entry.step(),
               fmt::format("{:%F %T}", fmt::gmtime(static_cast<time_t>(entry.time()))),
               fmt::format("{:.1f}", static_cast<double>(entry.bytes()) / 1e6), "whole");
  }
}

// A job's own model is what its result vouches for, so only its last checkpoint may replace that.
absl::Status CheckExportTo(FileSystem& files, const std::string& output,
                           const pb::Manifest& manifest) {
  const std::filesystem::path path = std::filesystem::absolute(output);
  const std::string folder = path.parent_path();
  pb::JobState state;
  const absl::StatusOr<pb::Result> result = ReadResult(files, folder);
  if (path != ModelPath(folder) || !result.ok() || result->state() != "Succeeded" ||
      !ReadSealed(kJobStateFormat, files, JobStatePath(folder), state).ok()) {
    return CheckOutput(output, "a safetensors file", OpenWeights(files, output).ok());
  }
  if (state.job().id() == manifest.job().id() && result->step() == manifest.step()) {
    return absl::OkStatus();
  }
  return absl::FailedPreconditionError(
      fmt::format("cannot write {}: it is the model that a job ended with, after step {}. Give "
                  "another -o",
                  output, result->step()));
}

}  // namespace

absl::StatusOr<ExitStatus> Inspect(const std::string& directory, bool json) {
  Anywhere files;
  const std::string path = HomeOf(directory);
  ASSIGN_OR_RETURN(const auto paths, FindCheckpoints(files, path));
  pb::Inspection inspection;
  ExitStatus status = kExitSucceeded;
  for (const auto& [step, where] : paths) {
    const absl::StatusOr<Checkpoint> checkpoint = Checkpoint::Open(files, where);
    if (!checkpoint.ok() && !files.List(where).ok()) continue;  // A running job has just pruned it.
    pb::Inspection::Checkpoint& entry = *inspection.add_checkpoints();
    entry.set_step(step);
    entry.set_path(where);
    entry.set_whole(checkpoint.ok());
    if (checkpoint.ok()) {
      const pb::Manifest& manifest = checkpoint->manifest();
      entry.set_time(manifest.time());
      entry.set_bytes(DataBytes(manifest));
    } else {
      entry.set_problem(std::string(checkpoint.status().message()));
      status = kExitFailed;
    }
  }
  if (json) {
    fmt::print("{}\n", PrintableJson(ToJson(inspection, 2)));
  } else {
    PrintTable(inspection);
  }
  return status;
}

absl::StatusOr<ExitStatus> Export(const std::string& directory, std::optional<uint64_t> step,
                                  const std::string& output) {
  Anywhere files;
  const std::string path = HomeOf(directory);
  ASSIGN_OR_RETURN(auto paths, FindCheckpoints(files, path));
  if (step && !paths.contains(*step)) {
    return absl::NotFoundError(fmt::format("{} has no checkpoint of step {}, only of {}", path,
                                           *step, fmt::join(std::views::keys(paths), ", ")));
  }
  const auto chosen = step ? paths.find(*step) : std::prev(paths.end());
  pb::JobState state;
  const bool is_final = !step &&
                        ReadSealed(kJobStateFormat, files, JobStatePath(path), state).ok() &&
                        FinalWeightsOf(state) != 0;
  const absl::StatusOr<Checkpoint> checkpoint =
      is_final ? OpenModel(files, path, Step{chosen->first}, FinalWeightsOf(state))
               : Checkpoint::Open(files, chosen->second);
  if (absl::IsDataLoss(checkpoint.status()) && paths.size() > 1) {
    return WithAdvice(checkpoint.status(), "Give another --step: `paceline inspect` lists them");
  }
  RETURN_IF_ERROR(checkpoint.status());
  RETURN_IF_ERROR(CheckExportTo(files, output, checkpoint->manifest()));
  ASSIGN_OR_RETURN(const std::string digest,
                   WriteSafetensors(checkpoint->weights(), files, output));
  ASSIGN_OR_RETURN(const std::vector<std::string> nonfinite, FindNonFinite(checkpoint->weights()));
  if (!nonfinite.empty()) {
    fmt::print(stderr, "warning: the weights of {} are not finite\n", Printable(nonfinite[0]));
  }
  fmt::print(stderr, "Wrote the weights of step {} to {}\n", chosen->first, output);
  fmt::print("{}\n", digest);
  return kExitSucceeded;
}

}  // namespace paceline
