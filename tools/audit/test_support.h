// The files of a small run, made without a job, for tests and fuzzers to spoil.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "core/checkpoint/job_directory.h"
#include "core/model/layout.h"
#include "core/spec/json.h"
#include "core/testing/memory_file_system.h"
#include "core/testing/models.h"

namespace paceline {

// It has succeeded after 7 steps over 10 samples in batches of 4. So every third batch is short,
// and in lockstep has 1 of the 2 micro-batches. In `easgd` a push has 2 steps.
struct MadeUpRun {
  static constexpr uint64_t kSteps = 7;

  explicit MadeUpRun(pb::Mode mode = pb::MODE_SYNC) {
    state.mutable_job()->set_id(1);
    state.mutable_job()->set_name("test");
    spec().set_mode(mode);
    spec().set_micro_batches(mode == pb::MODE_SYNC ? 2 : 1);
    if (mode == pb::MODE_ASYNC) spec().mutable_async()->set_max_staleness(2);
    if (mode == pb::MODE_EASGD) spec().mutable_easgd()->set_period(2);
    model.set_data_size(10);
    model.set_batch_size(4);
    model.set_steps(kSteps);
    model.set_shuffle(true);
    for (uint64_t step = 1; step <= kSteps; ++step) {
      pb::StepRecord& line = lines.emplace_back();
      line.set_step(step);
      line.set_samples(step % 3 == 0 ? 2 : 4);
      pb::Contribution& first = *line.add_contributions();
      first.set_weights_step(mode == pb::MODE_EASGD ? (step - 1) / 2 * 2 : step - 1);
      if (mode != pb::MODE_SYNC) {
        first.set_batch(step);
        first.set_staleness(0);
      } else if (line.samples() == 4) {
        *line.add_contributions() = first;
        line.mutable_contributions(1)->set_micro_batch(1);
      }
    }
  }

  pb::JobSpec& spec() { return *state.mutable_job()->mutable_spec(); }
  pb::StepRecord& line(uint64_t step) { return lines[step - 1]; }
  pb::Contribution& piece(uint64_t step, int index = 0) {
    return *line(step).mutable_contributions(index);
  }

  absl::Status Write(MemoryFileSystem& files, const std::string& root) const {
    files.Put(root + "/job", Seal(kJobStateFormat, state));
    std::string ledger;
    for (const pb::StepRecord& line : lines) ledger += ToJson(line) + "\n";
    files.Put(LedgerPath(root), ledger);
    const CheckpointStore store(files, CheckpointsPath(root));
    absl::Status status = files.MakeDirectory(CheckpointsPath(root));
    for (const uint64_t step : checkpoints) status.Update(WriteCheckpoint(store, step));
    if (!succeeded) return status;

    const Checkpoint last = Checkpoint::Open(files, store.PathOf(Step{checkpoints.back()})).value();
    pb::Result result;
    result.set_state("Succeeded");
    result.set_step(checkpoints.back());
    result.set_weights_digest(WriteSafetensors(last.weights(), files, ModelPath(root)).value());
    status.Update(WriteResult(files, root, result));
    return status;
  }

  [[nodiscard]] absl::Status WriteCheckpoint(const CheckpointStore& store, uint64_t step) const {
    pb::Manifest manifest;
    *manifest.mutable_job() = state.job();
    *manifest.mutable_declaration() = model;
    *manifest.mutable_stages() = state.stages();
    manifest.set_step(step);
    manifest.set_arrays(1);
    std::vector<float> array = weights;
    array.resize(Layout(model).floats());
    const auto writer = CheckpointWriter::Begin(store).value();
    const absl::Status status = writer->Append(std::as_bytes(std::span(array)));
    return status.ok() ? writer->Commit(manifest) : status;
  }

  pb::JobState state;
  pb::Declaration model = ModelOf({3, 2});
  std::vector<float> weights = {1, 2, 3};
  std::vector<pb::StepRecord> lines;
  std::vector<uint64_t> checkpoints = {4, kSteps};
  bool succeeded = true;
};

}  // namespace paceline
