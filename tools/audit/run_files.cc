#include "tools/audit/run_files.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "core/base/status_macros.h"
#include "core/checkpoint/extension.h"
#include "core/checkpoint/file_names.h"
#include "core/checkpoint/job_directory.h"
#include "core/model/mode.h"
#include "core/spec/limits.h"

namespace paceline {
namespace {

constexpr uint64_t kMaxRoundLength = 1'000'000;

// A checksum shows only that the file is as somebody wrote it, and the Agenda trusts its numbers.
absl::StatusOr<std::vector<Loop>> CheckedLoops(const RunFiles& run, const std::string& path) {
  const uint64_t round = RoundLength(run.spec());
  if (run.spec().micro_batches() < 1 || run.spec().micro_batches() > kMaxMicroBatches ||
      round < 1 || round > kMaxRoundLength) {
    return DamagedFile(path, "its spec has an impossible `microBatches` or `period`");
  }
  if (const absl::Status valid = Validate(run.stages()); !valid.ok()) {
    return DamagedFile(path, std::string(valid.message()));
  }
  absl::Status misfit = DamagedFile(path, "its steps do not fit the checkpoints' model");
  const pb::Declaration& model = run.declaration();
  std::vector<Loop> loops;
  if (!IsStaged(model)) {
    const uint64_t length = LocalLength(model);
    if (!run.stages().empty() || Rounds(length, round) != model.steps()) return misfit;
    loops.push_back({.data_size = model.data_size(),
                     .batch_size = model.batch_size(),
                     .shuffle = model.shuffle(),
                     .drop_last = model.drop_last()});
  }
  uint64_t local_step = 0;
  for (const pb::Stage& stage : run.stages()) {
    if (stage.has_open() != (model.replicated() && stage.kind() == pb::Stage::KIND_LOOP))
      return misfit;
    if (stage.kind() != pb::Stage::KIND_LOOP || stage.has_open()) continue;
    const uint64_t length = LocalLength(stage);
    if (IsStream(stage) || std::max(stage.step(), stage.local_step()) != local_step ||
        Rounds(length, round) != stage.steps()) {
      return misfit;
    }
    loops.push_back({local_step, stage.data_size(), stage.batch_size(), stage.epoch(),
                     stage.batch(), stage.shuffle(), stage.drop_last()});
    local_step += length;
  }
  return loops;
}

}  // namespace

// A job records a stage before its steps, a step before its checkpoint, and that before its result.
// Read the other way round, each file covers what the one before has said.
absl::StatusOr<RunFiles> RunFiles::Read(FileSystem& files, const std::string& root) {
  ASSIGN_OR_RETURN(const std::vector<std::string> names, files.List(root));
  const auto has = [&](std::string_view name) { return std::ranges::count(names, name) > 0; };
  const CheckpointStore store(files, CheckpointsPath(root));
  if (!has(kJobStateName) && !has(kLedgerName) &&
      store.Steps().value_or(std::vector<Step>()).empty()) {
    return absl::NotFoundError(
        root + " has no `job`, ledger or checkpoints: name a job's --out directory");
  }

  RunFiles run{.root = root};
  if (has(kResultName)) {
    absl::StatusOr<pb::Result> result = ReadResult(files, root);
    RETURN_IF_ERROR(AsFault(result.status()));
    run.result = *std::move(result);
  }
  ASSIGN_OR_RETURN(run.checkpoints, store.Steps());
  if (run.begun()) {
    ASSIGN_OR_RETURN(run.newest, store.ReadManifest(run.checkpoints[0]));
  }
  auto ledger = files.Open(LedgerPath(root), FileSystem::Mode::kRead);
  RETURN_IF_ERROR(AsFault(ledger.status()));
  run.ledger = *std::move(ledger);
  const std::string path = JobStatePath(root);
  RETURN_IF_ERROR(AsFault(ReadSealed(kJobStateFormat, files, path, run.state)));
  ApplyExtensions(run.state.history(), run.newest);
  ASSIGN_OR_RETURN(run.loops, CheckedLoops(run, path));
  return run;
}

absl::Status DamagedFile(std::string_view path, std::string_view why) {
  return absl::DataLossError(fmt::format("{} is damaged: {}", path, why));
}

absl::Status AsFault(const absl::Status& status) {
  if (!absl::IsNotFound(status) && !absl::IsInvalidArgument(status)) return status;
  return absl::DataLossError(status.message());
}

}  // namespace paceline
