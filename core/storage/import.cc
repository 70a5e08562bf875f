#include "core/storage/import.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "core/model/declaration.h"
#include "core/model/layout.h"
#include "core/status_macros.h"

namespace paceline {
namespace {

// Where each of the model's tensors is in the file.
absl::StatusOr<std::vector<uint64_t>> Match(const StoredWeights& weights,
                                            const pb::Declaration& model) {
  const auto differs = [&](std::string_view how) {
    return absl::FailedPreconditionError(
        fmt::format("{} holds another model: {}", weights.file->path(), how));
  };
  std::map<std::string_view, const StoredWeights::Tensor*> stored;
  for (const auto& tensor : weights.tensors) stored[tensor.info.name()] = &tensor;
  std::vector<uint64_t> offsets;
  for (const pb::TensorInfo& tensor : model.tensors()) {
    const auto found = stored.extract(tensor.name());
    if (!found) return differs(fmt::format("it lacks {}", tensor.name()));
    const auto& [info, offset] = *found.mapped();
    if (!std::ranges::equal(info.shape(), tensor.shape())) {
      return differs(fmt::format("its {} has shape {}, and the job's has {}", tensor.name(),
                                 FormatShape(info), FormatShape(tensor)));
    }
    offsets.push_back(offset);
  }
  if (!stored.empty()) return differs(fmt::format("the job has no {}", stored.begin()->first));
  return offsets;
}

}  // namespace

absl::StatusOr<StoredWeights> OpenWeights(FileSystem& files, const std::string& path) {
  if (const auto names = files.List(path); names.ok()) {
    if (std::ranges::count(*names, "checkpoints") > 0) {
      return absl::InvalidArgumentError(fmt::format(
          "{} is a job's directory: name its model.safetensors, or one of its checkpoints/", path));
    }
    ASSIGN_OR_RETURN(const Checkpoint checkpoint, Checkpoint::Open(files, path));
    return checkpoint.weights();
  }
  ASSIGN_OR_RETURN(std::unique_ptr<File> file, files.Open(path, FileSystem::Mode::kRead));
  return ReadSafetensors(std::move(file));
}

absl::Status ImportWeights(const StoredWeights& weights, const pb::Declaration& model,
                           CheckpointWriter& out) {
  ASSIGN_OR_RETURN(const std::vector<uint64_t> offsets, Match(weights, model));
  const Layout layout(model);
  const auto append = [&](std::span<const std::byte> bytes) { return out.Append(bytes); };
  const auto pad = [&](Range gap) { return append(std::vector<std::byte>(gap.bytes())); };
  uint64_t position = 0;
  for (size_t i = 0; i < offsets.size(); ++i) {
    const Range tensor = layout.tensors()[i];
    RETURN_IF_ERROR(pad({position, tensor.begin}));
    RETURN_IF_ERROR(Stream(*weights.file, offsets[i], tensor.bytes(), append));
    position = tensor.end;
  }
  return pad({position, layout.floats()});
}

}  // namespace paceline
