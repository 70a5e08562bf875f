#include "core/checkpoint/final_weights.h"

#include <array>
#include <utility>
#include <vector>

#include "core/base/status_macros.h"
#include "core/checkpoint/job_directory.h"
#include "core/model/layout.h"

namespace paceline {
namespace {

CheckpointStore FinalStore(FileSystem& files, const std::string& root) {
  return {files, CheckpointsPath(root) + "/final"};
}

}  // namespace

absl::StatusOr<Checkpoint> OpenModel(FileSystem& files, const std::string& root, Step step,
                                     uint64_t final_weights) {
  const CheckpointStore store =
      final_weights == 0 ? CheckpointStore(files, CheckpointsPath(root)) : FinalStore(files, root);
  ASSIGN_OR_RETURN(Checkpoint stored, store.Open(step, Checking::kAsRead));
  if (final_weights == 0 || FinalWeightsOf(stored.manifest()) == final_weights) return stored;
  return absl::DataLossError(store.PathOf(step) + " has other weights than the job ended with");
}

FinalWeightsCollector::FinalWeightsCollector(Environment& env, Fence fence, FileSystem& files,
                                             const std::string& root, pb::Manifest manifest,
                                             LinkId worker)
    : env_(env),
      fence_(fence),
      store_(FinalStore(files, root)),
      manifest_(std::move(manifest)),
      worker_(worker),
      download_(
          Step{manifest_.step()},
          std::array{Array{kFinalWeightsArray, {0, Layout(manifest_.declaration()).floats()}}},
          WindowExtents(1)),
      writing_(env) {
  manifest_.set_arrays(1);
  manifest_.clear_initial_checksum();
  manifest_.clear_carried_bytes();
  manifest_.clear_own_state_bytes();
}

absl::StatusOr<bool> FinalWeightsCollector::Advance() {
  RETURN_IF_ERROR(writing_.Take().value_or(absl::OkStatus()));
  if (writing_.busy()) return false;
  if (committed_) return true;

  std::vector<Slice> arrived;
  for (; download_.front() != nullptr; download_.Pop()) arrived.push_back(download_.front()->data);
  while (std::optional<pb::Extent> request = download_.NextRequest()) {
    pb::Message message = fence_.Stamp();
    *message.mutable_fetch() = *std::move(request);
    env_.Send(worker_, message);
  }
  if (arrived.empty()) return false;
  committed_ = !download_.array();
  writing_.Start(kMayBlock, [this, arrived, last = committed_]() -> absl::Status {
    if (!writer_) {
      RETURN_IF_ERROR(store_.Prune(0));
      ASSIGN_OR_RETURN(writer_, CheckpointWriter::Begin(store_));
    }
    for (const Slice& data : arrived) RETURN_IF_ERROR(writer_->Append(data.bytes()));
    return last ? writer_->Commit(manifest_) : absl::OkStatus();
  });
  return false;
}

}  // namespace paceline
