#include "core/checkpoint/checkpoint.h"

#include <fmt/core.h>
#include <xxhash.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <functional>
#include <utility>

#include "core/base/status_macros.h"
#include "core/checkpoint/master_weights.h"
#include "core/model/agenda.h"
#include "core/model/declaration.h"
#include "core/model/layout.h"
#include "core/runtime/work.h"

namespace paceline {
namespace {

constexpr std::string_view kPrefix = "step-";
constexpr const char* kInitial = "initial";
constexpr const char* kManifest = "manifest";
constexpr const char* kData = "arrays.bin";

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
  const RangeSet all(Range{0, Layout(declaration).floats()});
  const RangeSet frozen =
      manifest.has_initial_checksum() ? FrozenIn(declaration, SnapshotOf(manifest)) : RangeSet();
  return Contents(declaration, SnapshotOf(manifest), all - frozen, all);
}

uint64_t DataBytes(const pb::Manifest& manifest) {
  uint64_t bytes = 0;
  for (const Array& array : Contents(manifest)) bytes += array.floats.bytes();
  return bytes;
}

absl::StatusOr<pb::Manifest> Checkpoint::ReadManifest(BlobStore& store, const std::string& bundle) {
  const std::string path = store.PathOf(bundle);
  pb::Manifest manifest;
  const absl::StatusOr<std::unique_ptr<File>> file = store.Open(bundle, kManifest);
  RETURN_IF_ERROR(
      AsDamage(file.ok() ? ReadSealed(kCheckpointFormat, **file, manifest) : file.status(), path));
  const pb::Declaration& declaration = manifest.declaration();
  RETURN_IF_ERROR(AsDamage(Validate(declaration), path));
  RETURN_IF_ERROR(AsDamage(Validate(manifest.stages()), path));
  if (manifest.step() > LastStep(manifest) || !Validate(SnapshotOf(manifest), declaration).ok() ||
      (manifest.step() == 0 && manifest.has_initial_checksum())) {
    return Damaged(path, "its manifest contradicts itself");
  }
  return manifest;
}

absl::StatusOr<Checkpoint> Checkpoint::Open(BlobStore& store, const std::string& bundle) {
  ASSIGN_OR_RETURN(pb::Manifest manifest, ReadManifest(store, bundle));
  absl::StatusOr<std::unique_ptr<File>> data = store.Open(bundle, kData);
  if (!data.ok()) return AsDamage(data.status(), store.PathOf(bundle));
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
  Checkpoint checkpoint(std::move(manifest), *std::move(data));
  if (checkpoint.manifest().has_initial_checksum()) {
    RETURN_IF_ERROR(checkpoint.AddFrozenWeights(store, bundle));
  }
  return checkpoint;
}

absl::StatusOr<Checkpoint> Checkpoint::Open(FileSystem& files, const std::string& path) {
  const std::filesystem::path whole(path);
  const std::filesystem::path folder = whole.has_filename() ? whole : whole.parent_path();
  return Open(*StoreInFolder(files, folder.parent_path()), folder.filename());
}

Checkpoint::Checkpoint(pb::Manifest manifest, const std::shared_ptr<File>& data)
    : manifest_(std::move(manifest)) {
  const Range all{0, Layout(manifest_.declaration()).floats()};
  for (uint32_t i = 0; i < std::min(manifest_.arrays(), DenseArrays(manifest_.declaration()));
       ++i) {
    contents_.push_back({i, all});
  }
  uint64_t offset = 0;
  for (const Array& array : Contents(manifest_)) {
    if (array.number >= kCarriedArray) contents_.push_back(array);
    pieces_.push_back({array.number, array.floats, data, offset});
    offset += array.floats.bytes();
  }
}

// The job may be renaming the first checkpoint at this moment, so its later name is tried last.
absl::Status Checkpoint::AddFrozenWeights(BlobStore& store, const std::string& bundle) {
  const auto open = [&](const std::string& name) -> absl::StatusOr<Checkpoint> {
    ASSIGN_OR_RETURN(const pb::Manifest first, ReadManifest(store, name));
    if (first.step() == 0 && first.checksum() == manifest_.initial_checksum() &&
        Difference(first.declaration().tensors(), manifest_.declaration().tensors()).empty()) {
      return Open(store, name);
    }
    return Damaged(store.PathOf(name), "it is of another job");
  };
  const std::string first = NameOf(Step{});
  absl::StatusOr<Checkpoint> initial = open(first);
  if (absl::IsDataLoss(initial.status()) &&
      absl::IsNotFound(store.Open(first, kManifest).status())) {
    initial = open(kInitial);
  }
  if (absl::IsDataLoss(initial.status())) {
    return absl::DataLossError(
        fmt::format("{} needs the frozen weights of the job's first checkpoint beside it, but {}",
                    store.PathOf(bundle), std::string(initial.status().message())));
  }
  RETURN_IF_ERROR(initial.status());
  const std::shared_ptr<File>& file = initial->pieces_.front().file;
  for (const Range run : FrozenIn(manifest_.declaration(), SnapshotOf(manifest_))) {
    pieces_.push_back({0, run, file, run.begin * sizeof(float)});
  }
  return absl::OkStatus();
}

absl::Status Checkpoint::Read(uint32_t array, Range range, std::span<std::byte> out) const {
  std::ranges::fill(out, std::byte{});  // As the state of frozen weights is.
  for (const Piece& piece : pieces_) {
    const Range part = piece.floats.Intersect(range);
    if (piece.array != array || part.empty()) continue;
    RETURN_IF_ERROR(
        piece.file->Read(piece.offset + (part.begin - piece.floats.begin) * sizeof(float),
                         out.subspan((part.begin - range.begin) * sizeof(float), part.bytes())));
  }
  return absl::OkStatus();
}

StoredWeights Checkpoint::weights() const {
  const pb::Declaration& declaration = manifest_.declaration();
  StoredWeights weights{.path = pieces_.front().file->path()};
  const auto add = [&](const StoredWeights::Tensor& tensor, std::string name) {
    weights.tensors.emplace_back(tensor).info.set_name(std::move(name));
  };
  const Layout layout(declaration);
  for (size_t i = 0; i < layout.tensors().size(); ++i) {
    const pb::TensorInfo& info = InfoOf(declaration, i);
    if (IsTable(info)) continue;
    StoredWeights::Tensor tensor = Locate(0, layout.tensors()[i].begin);
    tensor.info = info;
    if (HasMasterWeights(info)) {
      tensor.file = Narrowed(info.dtype(), std::move(tensor.file));
      tensor.offset /= 2;
    }
    for (const std::string_view name : ExportedNames(info)) add(tensor, std::string(name));
  }

  const std::vector<Section> sections = Sections(declaration, manifest_.arrays());
  for (int i = 0; i < manifest_.records_size(); i += kSectionsPerTable) {
    const Section& section = sections[i];
    StoredWeights::Tensor ids = Locate(kFirstSectionArray + i, 0);
    ids.stride = section.record_floats() * sizeof(float);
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

StoredWeights::Tensor Checkpoint::Locate(uint32_t array, uint64_t position) const {
  for (const Piece& piece : pieces_) {
    if (piece.array != array || !piece.floats.Contains({position, position + 1})) continue;
    return {.offset = piece.offset + (position - piece.floats.begin) * sizeof(float),
            .file = piece.file};
  }
  return {.file = pieces_.front().file};  // It has no elements.
}

absl::StatusOr<std::vector<Step>> CheckpointStore::Steps() const {
  ASSIGN_OR_RETURN(const std::vector<std::string> names, blobs_->List());
  std::vector<Step> steps;
  for (const std::string_view name : names) {
    uint64_t step = 0;
    if (name.starts_with(kPrefix)) std::from_chars(name.begin() + kPrefix.size(), name.end(), step);
    if (name == NameOf(Step{step})) steps.push_back(Step{step});
  }
  std::ranges::sort(steps, std::greater());
  return steps;
}

std::string CheckpointStore::PathOf(Step step) const { return blobs_->PathOf(NameOf(step)); }

absl::StatusOr<pb::Manifest> CheckpointStore::ReadManifest(Step step) const {
  return Checkpoint::ReadManifest(*blobs_, NameOf(step));
}

absl::StatusOr<Checkpoint> CheckpointStore::Open(Step step) const {
  return Checkpoint::Open(*blobs_, NameOf(step));
}

absl::Status CheckpointStore::SetAside(Step step) const {
  return blobs_->Rename(NameOf(step), NameOf(step) + ".damaged");
}

absl::Status CheckpointStore::Remove(Step step) const { return blobs_->Remove(NameOf(step)); }

absl::Status CheckpointStore::Prune(size_t keep, bool needs_initial,
                                    std::optional<Step> trusted) const {
  ASSIGN_OR_RETURN(const std::vector<Step> steps, Steps());
  for (size_t i = keep; i < steps.size(); ++i) {
    if (trusted && steps[i] <= *trusted && (i == 0 || steps[i - 1] > *trusted)) continue;
    const std::string name = NameOf(steps[i]);
    RETURN_IF_ERROR(steps[i] == 0 && needs_initial ? blobs_->Rename(name, kInitial)
                                                   : blobs_->Remove(name));
  }
  ASSIGN_OR_RETURN(const std::vector<std::string> names, blobs_->List());
  return keep == 0 && std::ranges::count(names, kInitial) > 0 ? blobs_->Remove(kInitial)
                                                              : absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<CheckpointWriter>> CheckpointWriter::Begin(
    const CheckpointStore& store) {
  std::unique_ptr<CheckpointWriter> writer(new CheckpointWriter);
  ASSIGN_OR_RETURN(writer->upload_, store.blobs_->Begin());
  ASSIGN_OR_RETURN(writer->data_, writer->upload_->Create(kData));
  return writer;
}

CheckpointWriter::CheckpointWriter() : checksum_(std::make_unique<Checksum>()) {}
CheckpointWriter::~CheckpointWriter() = default;

absl::Status CheckpointWriter::Append(std::span<const std::byte> bytes) {
  checksum_->Add(bytes);
  CountWork(bytes.size());
  return data_->Append(bytes);
}

absl::Status CheckpointWriter::Commit(pb::Manifest& manifest) {
  manifest.set_checksum(checksum_->value());
  RETURN_IF_ERROR(data_->Sync());
  RETURN_IF_ERROR(upload_->Put(kManifest, Seal(kCheckpointFormat, manifest)));
  return upload_->Publish(NameOf(Step{manifest.step()}));
}

}  // namespace paceline
