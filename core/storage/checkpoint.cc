#include "core/storage/checkpoint.h"

#include <fmt/core.h>
#include <xxhash.h>

#include <algorithm>
#include <charconv>
#include <functional>
#include <utility>

#include "core/model/agenda.h"
#include "core/model/declaration.h"
#include "core/model/layout.h"
#include "core/status_macros.h"

namespace paceline {
namespace {

constexpr std::string_view kPrefix = "step-";
constexpr const char* kManifest = "/manifest";
constexpr const char* kData = "/arrays.bin";

std::string NameOf(Step step) { return fmt::format("{}{:09}", kPrefix, uint64_t{step}); }

absl::Status Damaged(std::string_view path, std::string_view why) {
  return absl::DataLossError(fmt::format("{} is damaged: {}", path, why));
}

// Within a checkpoint, a file that is missing or past all limits is damage like any other.
absl::Status AsDamage(const absl::Status& status, std::string_view path) {
  if (!absl::IsNotFound(status) && !absl::IsInvalidArgument(status)) return status;
  return Damaged(path, std::string(status.message()));
}

}  // namespace

class Checksum {
 public:
  Checksum() { XXH3_64bits_reset(state_.get()); }
  void Add(std::span<const std::byte> bytes) {
    XXH3_64bits_update(state_.get(), bytes.data(), bytes.size());
  }
  [[nodiscard]] uint64_t value() const { return XXH3_64bits_digest(state_.get()); }

 private:
  std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> state_{XXH3_createState(),
                                                                  XXH3_freeState};
};

pb::Snapshot SnapshotOf(const pb::Manifest& manifest) {
  pb::Snapshot snapshot;
  snapshot.set_step(manifest.step());
  *snapshot.mutable_updates() = manifest.updates();
  snapshot.set_arrays(manifest.arrays());
  *snapshot.mutable_carried_bytes() = manifest.carried_bytes();
  snapshot.set_own_state_bytes(manifest.own_state_bytes());
  *snapshot.mutable_records() = manifest.records();
  *snapshot.mutable_missing() = manifest.missing();
  return snapshot;
}

std::vector<Array> Contents(const pb::Manifest& manifest) {
  const pb::Declaration& declaration = manifest.declaration();
  return Contents(declaration, SnapshotOf(manifest), {0, Layout(declaration).floats()});
}

uint64_t DataBytes(const pb::Manifest& manifest) {
  uint64_t bytes = 0;
  for (const Array& array : Contents(manifest)) bytes += array.floats.bytes();
  return bytes;
}

absl::StatusOr<pb::Manifest> Checkpoint::ReadManifest(FileSystem& files, const std::string& path) {
  pb::Manifest manifest;
  RETURN_IF_ERROR(AsDamage(ReadSealed(kCheckpointFormat, files, path + kManifest, manifest), path));
  const pb::Declaration& declaration = manifest.declaration();
  RETURN_IF_ERROR(AsDamage(Validate(declaration), path));
  RETURN_IF_ERROR(AsDamage(Validate(manifest.stages()), path));
  if (manifest.step() > LastStep(manifest) || !Validate(SnapshotOf(manifest), declaration).ok()) {
    return Damaged(path, "its manifest contradicts itself");
  }
  return manifest;
}

absl::StatusOr<Checkpoint> Checkpoint::Open(FileSystem& files, const std::string& path) {
  ASSIGN_OR_RETURN(pb::Manifest manifest, ReadManifest(files, path));
  absl::StatusOr<std::unique_ptr<File>> data = files.Open(path + kData, FileSystem::Mode::kRead);
  if (!data.ok()) return AsDamage(data.status(), path);
  File& file = **data;

  const uint64_t expected = DataBytes(manifest);
  if (file.size() != expected) {
    return Damaged(file.path(), fmt::format("it has {} bytes, not {}", file.size(), expected));
  }
  Checksum checksum;
  RETURN_IF_ERROR(Stream(file, 0, expected, [&](std::span<const std::byte> bytes) {
    checksum.Add(bytes);
    return absl::OkStatus();
  }));
  if (checksum.value() != manifest.checksum()) {
    return Damaged(file.path(), "its checksum does not match");
  }
  return Checkpoint(std::move(manifest), *std::move(data));
}

Checkpoint::Checkpoint(pb::Manifest manifest, std::shared_ptr<File> data)
    : manifest_(std::move(manifest)), data_(std::move(data)), contents_(Contents(manifest_)) {
  uint64_t offset = 0;
  for (const Array& array : contents_) {
    offsets_.push_back(std::exchange(offset, offset + array.floats.bytes()));
  }
}

absl::Status Checkpoint::Read(uint32_t array, Range range, std::span<std::byte> out) const {
  return data_->Read(OffsetOf(array) + range.begin * sizeof(float), out);
}

StoredWeights Checkpoint::weights() const {
  const pb::Declaration& declaration = manifest_.declaration();
  StoredWeights weights{.file = data_};
  const auto add = [&](const StoredWeights::Tensor& tensor, std::string name) {
    weights.tensors.emplace_back(tensor).info.set_name(std::move(name));
  };
  const Layout layout(declaration);
  for (size_t i = 0; i < layout.tensors().size(); ++i) {
    const pb::TensorInfo& info = InfoOf(declaration, i);
    if (IsTable(info)) continue;
    for (const std::string_view name : ExportedNames(info)) {
      add({info, layout.tensors()[i].begin * sizeof(float)}, std::string(name));
    }
  }

  const std::vector<Section> sections = Sections(declaration, manifest_.arrays());
  for (int i = 0; i < manifest_.records_size(); i += kSectionsPerTable) {
    const Section& section = sections[i];
    StoredWeights::Tensor ids{.offset = OffsetOf(kFirstSectionArray + i),
                              .stride = section.record_floats() * sizeof(float)};
    ids.info.set_dtype(pb::TensorInfo::DTYPE_I64);
    ids.info.add_shape(manifest_.records(i));
    StoredWeights::Tensor rows = ids;
    rows.info.set_dtype(pb::TensorInfo::DTYPE_F32);
    rows.info.add_shape(section.width);
    rows.offset += section.header_floats() * sizeof(float);
    for (const std::string_view name : ExportedNames(InfoOf(declaration, section.tensor))) {
      add(rows, std::string(name));
      if (section.keyed) add(ids, IdsName(name));
    }
  }
  return weights;
}

uint64_t Checkpoint::OffsetOf(uint32_t array) const {
  return offsets_[std::ranges::lower_bound(contents_, array, {}, &Array::number) -
                  contents_.begin()];
}

CheckpointStore::CheckpointStore(FileSystem& files, std::string directory)
    : files_(&files), directory_(std::move(directory)) {}

absl::StatusOr<std::vector<Step>> CheckpointStore::Steps() const {
  std::vector<Step> steps;
  const absl::StatusOr<std::vector<std::string>> names = files_->List(directory_);
  if (absl::IsNotFound(names.status())) return steps;
  RETURN_IF_ERROR(names.status());
  for (const std::string_view name : *names) {
    uint64_t step = 0;
    if (name.starts_with(kPrefix)) std::from_chars(name.begin() + kPrefix.size(), name.end(), step);
    if (name == NameOf(Step{step})) steps.push_back(Step{step});
  }
  std::ranges::sort(steps, std::greater());
  return steps;
}

std::string CheckpointStore::PathOf(Step step) const { return directory_ + "/" + NameOf(step); }

absl::Status CheckpointStore::SetAside(Step step) const {
  const std::string aside = PathOf(step) + ".damaged";
  RETURN_IF_ERROR(files_->Remove(aside));
  RETURN_IF_ERROR(files_->Rename(PathOf(step), aside));
  return files_->SyncDirectory(directory_);
}

absl::Status CheckpointStore::Prune(size_t keep) const {
  ASSIGN_OR_RETURN(const std::vector<Step> steps, Steps());
  for (size_t i = keep; i < steps.size(); ++i) RETURN_IF_ERROR(Discard(steps[i]));
  return absl::OkStatus();
}

// By way of another name, so that a crash leaves no half of a checkpoint.
absl::Status CheckpointStore::Discard(Step step) const {
  const std::string trash = directory_ + "/trash";
  // An earlier attempt may have failed before its renaming was durable.
  const absl::Status synced = files_->SyncDirectory(directory_);
  if (!synced.ok()) return absl::IsNotFound(synced) ? absl::OkStatus() : synced;
  RETURN_IF_ERROR(files_->Remove(trash));
  const absl::Status moved = files_->Rename(PathOf(step), trash);
  if (!moved.ok()) return absl::IsNotFound(moved) ? absl::OkStatus() : moved;
  RETURN_IF_ERROR(files_->SyncDirectory(directory_));
  return files_->Remove(trash);
}

absl::StatusOr<std::unique_ptr<CheckpointWriter>> CheckpointWriter::Begin(
    const CheckpointStore& store) {
  std::unique_ptr<CheckpointWriter> writer(new CheckpointWriter(store));
  FileSystem& files = *store.files_;
  RETURN_IF_ERROR(files.Remove(writer->path_));
  RETURN_IF_ERROR(files.MakeDirectory(writer->path_));
  ASSIGN_OR_RETURN(writer->data_, files.Open(writer->path_ + kData, FileSystem::Mode::kReplace));
  return writer;
}

CheckpointWriter::CheckpointWriter(CheckpointStore store)
    : store_(std::move(store)),
      path_(store_.directory_ + "/partial"),
      checksum_(std::make_unique<Checksum>()) {}

CheckpointWriter::~CheckpointWriter() { store_.files_->Remove(path_).IgnoreError(); }

absl::Status CheckpointWriter::Append(std::span<const std::byte> bytes) {
  checksum_->Add(bytes);
  return data_->Append(bytes);
}

absl::Status CheckpointWriter::Commit(pb::Manifest manifest) {
  FileSystem& files = *store_.files_;
  manifest.set_checksum(checksum_->value());
  RETURN_IF_ERROR(data_->Sync());
  RETURN_IF_ERROR(ReplaceFile(files, path_ + kManifest, Seal(kCheckpointFormat, manifest)));
  // An earlier try may have got as far as the name.
  const Step step{manifest.step()};
  RETURN_IF_ERROR(store_.Discard(step));
  RETURN_IF_ERROR(files.Rename(path_, store_.PathOf(step)));
  return files.SyncDirectory(store_.directory_);
}

}  // namespace paceline
