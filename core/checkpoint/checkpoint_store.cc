#include "core/checkpoint/checkpoint_store.h"

#include <algorithm>
#include <charconv>
#include <functional>
#include <string_view>

#include "core/base/status_macros.h"

namespace paceline {

absl::StatusOr<std::vector<Step>> CheckpointStore::Steps() const {
  ASSIGN_OR_RETURN(const std::vector<std::string> names, blobs_->List());
  std::vector<Step> steps;
  for (const std::string_view name : names) {
    uint64_t step = 0;
    std::from_chars(name.begin() + (name.find('-') + 1), name.end(), step);
    if (name == BundleOf(Step{step})) steps.push_back(Step{step});
  }
  std::ranges::sort(steps, std::greater());
  return steps;
}

std::string CheckpointStore::PathOf(Step step) const { return blobs_->PathOf(BundleOf(step)); }

absl::StatusOr<pb::Manifest> CheckpointStore::ReadManifest(Step step) const {
  return Checkpoint::ReadManifest(*blobs_, BundleOf(step));
}

absl::StatusOr<Checkpoint> CheckpointStore::Open(Step step, Checking checking) const {
  return Checkpoint::Open(*blobs_, BundleOf(step), checking);
}

absl::Status CheckpointStore::SetAside(Step step) const {
  return blobs_->Rename(BundleOf(step), BundleOf(step) + ".damaged");
}

absl::Status CheckpointStore::Remove(Step step) const { return blobs_->Remove(BundleOf(step)); }

absl::Status CheckpointStore::Prune(size_t keep, bool needs_initial,
                                    std::optional<Step> trusted) const {
  ASSIGN_OR_RETURN(const std::vector<Step> steps, Steps());
  for (size_t i = keep; i < steps.size(); ++i) {
    if (trusted && steps[i] <= *trusted && (i == 0 || steps[i - 1] > *trusted)) continue;
    const std::string name = BundleOf(steps[i]);
    RETURN_IF_ERROR(steps[i] == 0 && needs_initial ? blobs_->Rename(name, kInitialBundle)
                                                   : blobs_->Remove(name));
  }
  ASSIGN_OR_RETURN(const std::vector<std::string> names, blobs_->List());
  return keep == 0 && std::ranges::count(names, kInitialBundle) > 0 ? blobs_->Remove(kInitialBundle)
                                                                    : absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<CheckpointWriter>> CheckpointWriter::Begin(
    const CheckpointStore& store) {
  ASSIGN_OR_RETURN(std::unique_ptr<BlobStore::Upload> upload, store.blobs_->Begin());
  return std::unique_ptr<CheckpointWriter>(new CheckpointWriter(std::move(upload)));
}

absl::Status CheckpointWriter::Append(std::span<const std::byte> bytes) {
  if (!appended_) {
    ASSIGN_OR_RETURN(std::unique_ptr<File> file, upload_->Create(PartName(0, 1)));
    appended_.emplace(std::move(file));
  }
  return appended_->Append(bytes);
}

absl::StatusOr<std::vector<std::string>> CheckpointWriter::Delegate(size_t parts) {
  parts_.resize(parts);
  std::vector<std::string> addresses;
  for (size_t i = 0; i < parts; ++i) {
    ASSIGN_OR_RETURN(std::unique_ptr<File> file, upload_->Create(PartName(i, parts)));
    addresses.push_back(file->address());
    delegated_.push_back(std::move(file));
  }
  return addresses;
}

absl::Status CheckpointWriter::OnWritten(size_t index, pb::Manifest::Part part, uint64_t bytes) {
  parts_[index] = std::move(part);
  return delegated_[index]->Adopt(CheckedSize(bytes));
}

absl::Status CheckpointWriter::Commit(pb::Manifest& manifest) {
  if (delegated_.empty()) {
    RETURN_IF_ERROR(Append({}));
    ASSIGN_OR_RETURN(const uint64_t checksum, appended_->Finish());
    parts_.emplace_back(WholeOf(manifest)).set_checksum(checksum);
  }
  std::vector<uint64_t> checksums(parts_.size());
  std::ranges::transform(parts_, checksums.begin(), &pb::Manifest::Part::checksum);
  manifest.mutable_parts()->Assign(parts_.begin(), parts_.end());
  manifest.set_checksum(ChecksumOf(checksums));
  RETURN_IF_ERROR(upload_->Put(kManifestName, Seal(kCheckpointFormat, manifest)));
  return upload_->Publish(BundleOf(Step{manifest.step()}));
}

}  // namespace paceline
