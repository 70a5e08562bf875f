#include "tools/audit/verify.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <ranges>
#include <utility>

#include "core/base/status_macros.h"
#include "core/checkpoint/final_weights.h"
#include "core/checkpoint/job_directory.h"
#include "core/model/batch_set.h"
#include "core/model/declaration.h"
#include "tools/audit/step_reader.h"
#include "tools/audit/tensor_diff.h"

namespace paceline {
namespace {

constexpr int kMaxLooks = 5;
// Past this, a model's file is not worth the time of a digest.
constexpr uint64_t kMaxModelHeaderBytes = 64 << 20;

// One look at the directory.
class Auditor {
 public:
  Auditor(FileSystem& files, const RunFiles& run)
      : files_(files), run_(run), store_(files, CheckpointsPath(run.root)) {}

  absl::StatusOr<Audit> Run(uint64_t sample_budget) && {
    audit_.job = run_.state.job();
    audit_.history = run_.state.history();
    audit_.state = run_.result ? run_.result->state() : "Unfinished";
    if (!run_.begun() && (run_.succeeded() || run_.ledger->size() > 0)) {
      return absl::DataLossError(CheckpointsPath(run_.root) +
                                 " has no checkpoint, though the job has begun");
    }
    for (const Step step : std::views::reverse(run_.checkpoints)) {
      absl::Status checked = CheckCheckpoint(step);
      // A running job may have pruned it meanwhile.
      if (!checked.ok() && !absl::IsNotFound(files_.List(store_.PathOf(step)).status())) {
        return checked;
      }
    }
    RETURN_IF_ERROR(CheckLedger(sample_budget));
    if (run_.succeeded()) RETURN_IF_ERROR(CheckResult());
    RETURN_IF_ERROR(AsFault(CheckModel()));
    return std::move(audit_);
  }

 private:
  absl::Status CheckCheckpoint(Step step) {
    const std::string path = store_.PathOf(step);
    ASSIGN_OR_RETURN(const Checkpoint checkpoint, Checkpoint::Open(files_, path));
    pb::Manifest manifest = checkpoint.manifest();
    ApplyExtensions(run_.state.history(), manifest);
    if (manifest.job().id() != audit_.job.id()) {
      return absl::DataLossError(
          fmt::format("{} belongs to another job: expected the id {:016x}, found {:016x}", path,
                      audit_.job.id(), manifest.job().id()));
    }
    if (manifest.step() != step) {
      return DamagedFile(path, fmt::format("it holds step {}", manifest.step()));
    }
    if (const std::string difference = Difference(manifest.declaration(), run_.declaration());
        !difference.empty()) {
      return DamagedFile(path, "its model is not the newest checkpoint's: " + difference);
    }
    const auto agree = [](const pb::Stage& a, const pb::Stage& b) {
      return Describe(a) == Describe(b) && (a.open() || a.result() == b.result());
    };
    if (std::ranges::mismatch(manifest.stages(), run_.stages(), agree).in1 !=
        manifest.stages().end()) {
      return DamagedFile(path, "its program's stages are not those in `job`");
    }
    overtaken_[step] = BatchSet(SnapshotOf(manifest)).missing();
    audit_.checkpoints.push_back(step);
    if (step == run_.checkpoints[0]) last_weights_ = checkpoint.weights();
    return absl::OkStatus();
  }

  absl::Status CheckLedger(uint64_t sample_budget) {
    if (!run_.begun()) return absl::OkStatus();
    StepReader reader(*run_.ledger);
    LedgerAudit rules(run_, sample_budget);
    while (true) {
      ASSIGN_OR_RETURN(const std::optional<pb::StepRecord> record, reader.Next());
      if (!record) break;
      absl::Status status = rules.Add(*record);
      const auto saved = overtaken_.find(Step{record->step()});
      if (status.ok() && saved != overtaken_.end() && saved->second != rules.overtaken()) {
        status = absl::DataLossError("the batches so far are not those in this step's checkpoint");
      }
      if (status.ok()) continue;
      return reader.FaultAt(reader.steps(), fmt::format("step {}: {}", record->step(),
                                                        std::string(status.message())));
    }

    const uint64_t next = reader.steps() + 1;
    const uint64_t due = run_.succeeded() ? LastStep(run_) : run_.checkpoints[0];
    if (next <= due) {
      return reader.FaultAt(
          next, fmt::format("step {} is missing: expected {} steps, found {}{}", next, due,
                            reader.steps(), reader.torn() ? " and a line without its end" : ""));
    }
    if (reader.torn() && run_.succeeded()) {
      return reader.FaultAt(next, "a line without an end follows the last step");
    }
    audit_.ledger = rules.totals();
    audit_.torn_line = reader.torn();
    return absl::OkStatus();
  }

  [[nodiscard]] absl::Status CheckResult() const {
    const std::string path = ResultPath(run_.root);
    if (!IsFinalStep(run_, Step{run_.result->step()})) {
      return DamagedFile(path,
                         fmt::format("it claims success at step {}, where the job does not end",
                                     run_.result->step()));
    }
    if (run_.result->has_skipped_steps() &&
        run_.result->skipped_steps() != audit_.ledger.skipped_steps) {
      return DamagedFile(path,
                         fmt::format("it claims {} skipped steps, but the ledger has {}",
                                     run_.result->skipped_steps(), audit_.ledger.skipped_steps));
    }
    if (run_.result->checked_micro_batches() != audit_.ledger.checked_micro_batches) {
      return DamagedFile(
          path,
          fmt::format("it claims {} checked micro-batches, but the ledger has {}",
                      run_.result->checked_micro_batches(), audit_.ledger.checked_micro_batches));
    }
    if (run_.checkpoints[0] == run_.result->step()) return absl::OkStatus();
    return absl::DataLossError(store_.PathOf(Step{run_.result->step()}) +
                               " is missing: it is the checkpoint of the last step");
  }

  // A job writes its model before its result, and may fail or be stopped between the two.
  absl::Status CheckModel() {
    if (last_weights_.path.empty() || !IsFinalStep(run_, run_.checkpoints[0]))
      return absl::OkStatus();
    const std::string path = ModelPath(run_.root);
    auto file = files_.Open(path, FileSystem::Mode::kRead);
    if (absl::IsNotFound(file.status()) && !run_.succeeded()) return absl::OkStatus();
    RETURN_IF_ERROR(file.status());
    if (const uint64_t name = FinalWeightsOf(run_.state); name != 0) {
      ASSIGN_OR_RETURN(const Checkpoint final,
                       OpenModel(files_, run_.root, run_.checkpoints[0], name));
      last_weights_ = final.weights();
    }
    uint64_t bytes = 0;
    for (const StoredWeights::Tensor& tensor : last_weights_.tensors) bytes += Bytes(tensor.info);
    if ((*file)->size() > bytes + kMaxModelHeaderBytes) {
      return DamagedFile(path,
                         fmt::format("it has {} bytes, for tensors of {}", (*file)->size(), bytes));
    }
    ASSIGN_OR_RETURN(audit_.model_digest, DigestOf(**file));
    if (run_.succeeded() && audit_.model_digest != run_.result->weights_digest()) {
      return absl::DataLossError(
          fmt::format("{} does not match {}: expected the SHA-256 {}, found {}", path,
                      ResultPath(run_.root), run_.result->weights_digest(), *audit_.model_digest));
    }
    ASSIGN_OR_RETURN(const StoredWeights model, ReadSafetensors(*std::move(file)));
    ASSIGN_OR_RETURN(const WeightsDifference difference, CompareWeights(model, last_weights_));
    if (difference.differing.empty()) return absl::OkStatus();
    const TensorDifference& first = difference.differing[0];
    return absl::DataLossError(fmt::format("{} does not match {}: in {}, {}", path,
                                           store_.PathOf(run_.checkpoints[0]), first.name,
                                           Describe(first)));
  }

  FileSystem& files_;
  const RunFiles& run_;
  CheckpointStore store_;
  std::map<Step, std::vector<Range>> overtaken_;  // As each checkpoint has it.
  StoredWeights last_weights_;
  Audit audit_;
};

}  // namespace

// A job that rolls back under the reader can look broken for a moment. So unless it has succeeded,
// a fault counts once the next look finds it too.
absl::StatusOr<Audit> AuditRun(FileSystem& files, const std::string& root, uint64_t sample_budget) {
  absl::Status suspicion;
  for (int look = 0; look < kMaxLooks; ++look) {
    const absl::StatusOr<RunFiles> run = RunFiles::Read(files, root);
    absl::StatusOr<Audit> audit = run.ok() ? Auditor(files, *run).Run(sample_budget) : run.status();
    if (!absl::IsDataLoss(audit.status()) || (run.ok() && run->succeeded()) ||
        audit.status() == suspicion) {
      return audit;
    }
    suspicion = audit.status();
  }
  return absl::UnavailableError(fmt::format(
      "{} keeps changing too fast to be audited. Try again, or stop the job. Last seen: {}", root,
      std::string(suspicion.message())));
}

}  // namespace paceline
