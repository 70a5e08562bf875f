#include "core/checkpoint/checkpoint.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <utility>

#include "core/base/status_macros.h"
#include "core/checkpoint/checked_file.h"
#include "core/checkpoint/master_weights.h"
#include "core/model/declaration.h"
#include "core/model/layout.h"

namespace paceline {
namespace {

// Within a checkpoint, a file that is missing or past all limits is damage like any other.
absl::Status AsDamage(const absl::Status& status, std::string_view path) {
  if (!absl::IsNotFound(status) && !absl::IsInvalidArgument(status)) return status;
  return Damaged(path, std::string(status.message()));
}

}  // namespace

std::string BundleOf(Step step) { return fmt::format("step-{:09}", uint64_t{step}); }

absl::StatusOr<pb::Manifest> Checkpoint::ReadManifest(BlobStore& store, const std::string& bundle) {
  pb::Manifest manifest;
  const absl::StatusOr<std::unique_ptr<File>> file = store.Open(bundle, kManifestName);
  absl::Status status = file.ok() ? ReadSealed(kCheckpointFormat, **file, manifest) : file.status();
  if (status.ok()) status = Validate(manifest);
  RETURN_IF_ERROR(AsDamage(status, store.PathOf(bundle)));
  return manifest;
}

absl::StatusOr<Checkpoint> Checkpoint::Open(BlobStore& store, const std::string& bundle,
                                            Checking checking) {
  ASSIGN_OR_RETURN(pb::Manifest manifest, ReadManifest(store, bundle));
  Checkpoint checkpoint(std::move(manifest));
  RETURN_IF_ERROR(AsDamage(checkpoint.OpenParts(store, bundle, checking), store.PathOf(bundle)));
  if (checkpoint.manifest().has_initial_checksum()) {
    RETURN_IF_ERROR(checkpoint.AddFrozenWeights(store, bundle, checking));
  }
  const std::string& path = checkpoint.parts_.front().file->path();
  for (const Array& array : checkpoint.contents_) {
    checkpoint.arrays_[array.number] = Spliced(path, checkpoint.RunsOf(array.number));
  }
  return checkpoint;
}

absl::StatusOr<Checkpoint> Checkpoint::Open(FileSystem& files, const std::string& path,
                                            Checking checking) {
  const std::filesystem::path whole(path);
  const std::filesystem::path folder = whole.has_filename() ? whole : whole.parent_path();
  return Open(*StoreInFolder(files, folder.parent_path()), folder.filename(), checking);
}

Checkpoint::Checkpoint(pb::Manifest manifest) : manifest_(std::move(manifest)) {
  const Range all{0, Layout(manifest_.declaration()).floats()};
  for (uint32_t i = 0; i < std::min(manifest_.arrays(), DenseArrays(manifest_.declaration()));
       ++i) {
    contents_.push_back({i, all});
  }
  for (const Array& array : Contents(manifest_)) {
    if (array.number >= kCarriedArray) contents_.push_back(array);
  }
}

absl::Status Checkpoint::OpenParts(BlobStore& store, const std::string& bundle, Checking checking) {
  for (const pb::Manifest::Part& entry : manifest_.parts()) parts_.push_back({entry});
  if (parts_.empty()) parts_.push_back({WholeOf(manifest_)});

  std::map<uint32_t, uint64_t> earlier;  // By array, the floats of the parts so far.
  for (size_t i = 0; i < parts_.size(); ++i) {
    Part& part = parts_[i];
    uint64_t bytes = 0;
    for (const auto& [array, floats, unit] : Contents(manifest_, part.entry)) {
      const uint64_t first = array < kCarriedArray ? floats.begin : earlier[array];
      earlier[array] += floats.size();
      part.runs.push_back({array, {first, first + floats.size()}, bytes});
      bytes += floats.bytes();
    }
    ASSIGN_OR_RETURN(std::unique_ptr<File> file, store.Open(bundle, PartName(i, parts_.size())));
    if (manifest_.parts().empty()) {
      part.file = std::move(file);
      return CheckPlain(*part.file, bytes, manifest_.checksum());
    }
    ASSIGN_OR_RETURN(part.file, OpenChecked(std::move(file), bytes, part.entry.checksum()));
    if (checking == Checking::kAsRead) continue;
    RETURN_IF_ERROR(
        Stream(*part.file, 0, bytes, [](auto /*checked*/) { return absl::OkStatus(); }));
  }
  return absl::OkStatus();
}

// The job may be renaming the first checkpoint at this moment, so its later name is tried last.
absl::Status Checkpoint::AddFrozenWeights(BlobStore& store, const std::string& bundle,
                                          Checking checking) {
  const auto open = [&](const std::string& name) -> absl::StatusOr<Checkpoint> {
    ASSIGN_OR_RETURN(const pb::Manifest first, ReadManifest(store, name));
    if (first.step() == 0 && first.checksum() == manifest_.initial_checksum() &&
        Difference(first.declaration().tensors(), manifest_.declaration().tensors()).empty()) {
      return Open(store, name, checking);
    }
    return Damaged(store.PathOf(name), "it is of another job");
  };
  const std::string first = BundleOf(Step{});
  absl::StatusOr<Checkpoint> initial = open(first);
  if (absl::IsDataLoss(initial.status()) &&
      absl::IsNotFound(store.Open(first, kManifestName).status())) {
    initial = open(kInitialBundle);
  }
  if (absl::IsDataLoss(initial.status())) {
    return absl::DataLossError(
        fmt::format("{} needs the frozen weights of the job's first checkpoint beside it, but {}",
                    store.PathOf(bundle), std::string(initial.status().message())));
  }
  RETURN_IF_ERROR(initial.status());
  // The first checkpoint is one part, which begins with all the weights.
  Part& part =
      parts_.emplace_back(Part{initial->parts_.front().entry, initial->parts_.front().file});
  for (const Range run : FrozenIn(manifest_.declaration(), SnapshotOf(manifest_))) {
    part.runs.push_back({0, run, run.begin * sizeof(float)});
  }
  return absl::OkStatus();
}

absl::Status Checkpoint::Read(uint32_t array, Range range, std::span<std::byte> out) const {
  const auto file = arrays_.find(array);
  if (file != arrays_.end()) return file->second->Read(range.begin * sizeof(float), out);
  std::ranges::fill(out, std::byte{});
  return absl::OkStatus();
}

std::shared_ptr<File> Checkpoint::InOrder(uint32_t array) const {
  if (array < kFirstSectionArray) return arrays_.at(array);
  const std::vector<Section> sections = Sections(manifest_.declaration(), manifest_.arrays());
  return Merged(arrays_.at(array)->path(), sections[array - kFirstSectionArray], RunsOf(array));
}

StoredWeights Checkpoint::weights() const {
  const pb::Declaration& declaration = manifest_.declaration();
  StoredWeights weights{.path = parts_.front().file->path()};
  const auto add = [&](const StoredWeights::Tensor& tensor, std::string name) {
    weights.tensors.emplace_back(tensor).info.set_name(std::move(name));
  };
  const Layout layout(declaration);
  for (size_t i = 0; i < layout.tensors().size(); ++i) {
    const pb::TensorInfo& info = InfoOf(declaration, i);
    if (IsTable(info)) continue;
    StoredWeights::Tensor tensor{
        .info = info, .offset = layout.tensors()[i].begin * sizeof(float), .file = InOrder(0)};
    if (HasMasterWeights(info)) {
      tensor.file = Narrowed(info.dtype(), std::move(tensor.file));
      tensor.offset /= 2;
    }
    for (const std::string_view name : ExportedNames(info)) add(tensor, std::string(name));
  }

  const std::vector<Section> sections = Sections(declaration, manifest_.arrays());
  for (int i = 0; i < manifest_.records_size(); i += kSectionsPerTable) {
    const Section& section = sections[i];
    StoredWeights::Tensor ids{.stride = section.record_floats() * sizeof(float),
                              .file = InOrder(kFirstSectionArray + i)};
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

std::vector<StoredRun> Checkpoint::RunsOf(uint32_t array) const {
  std::vector<StoredRun> runs;
  for (const Part& part : parts_) {
    for (const Part::Run& run : part.runs) {
      if (run.array == array) runs.push_back({run.floats, part.file, run.offset});
    }
  }
  return runs;
}

}  // namespace paceline
