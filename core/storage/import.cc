#include "core/storage/import.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "core/model/declaration.h"
#include "core/model/layout.h"
#include "core/status_macros.h"
#include "core/storage/checkpoint.h"

namespace paceline {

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

absl::StatusOr<Import> Import::Match(const StoredWeights& weights, const pb::Declaration& model) {
  const auto differs = [&](std::string_view how) {
    return absl::FailedPreconditionError(
        fmt::format("{} holds another model: {}", weights.file->path(), how));
  };
  std::map<std::string_view, const StoredWeights::Tensor*> stored;
  for (const auto& tensor : weights.tensors) stored[tensor.info.name()] = &tensor;

  Import import;
  import.file_ = weights.file;
  const Layout layout(model);
  for (int i = 0; i < model.tensors_size(); ++i) {
    const pb::TensorInfo& tensor = model.tensors(i);
    const StoredWeights::Tensor* found = nullptr;
    for (const std::string_view name : ExportedNames(tensor)) {
      if (const auto entry = stored.extract(name); entry && found == nullptr)
        found = entry.mapped();
    }
    if (tensor.hidden()) continue;
    if (found == nullptr) return differs(fmt::format("it lacks {}", tensor.name()));
    if (!std::ranges::equal(found->info.shape(), tensor.shape())) {
      return differs(fmt::format("its {} has shape {}, and the job's has {}", tensor.name(),
                                 FormatShape(found->info), FormatShape(tensor)));
    }
    if (found->info.dtype() != tensor.dtype()) {
      return differs(fmt::format("its {} is {}, and the job's is {}", tensor.name(),
                                 DtypeName(found->info.dtype()), DtypeName(tensor.dtype())));
    }
    const uint64_t begin = layout.tensors()[i].begin * sizeof(float);
    import.pieces_.push_back({{begin, begin + Bytes(tensor)}, found->offset});
  }
  if (!stored.empty()) return differs(fmt::format("the job has no {}", stored.begin()->first));
  return import;
}

absl::Status Import::Overlay(uint64_t first_float, std::span<std::byte> weights) const {
  const Range wanted{first_float * sizeof(float), first_float * sizeof(float) + weights.size()};
  auto piece = std::ranges::upper_bound(pieces_, wanted.begin, {},
                                        [](const Piece& each) { return each.bytes.end; });
  for (; piece != pieces_.end() && piece->bytes.begin < wanted.end; ++piece) {
    const Range part = piece->bytes.Intersect(wanted);
    RETURN_IF_ERROR(file_->Read(piece->offset + (part.begin - piece->bytes.begin),
                                weights.subspan(part.begin - wanted.begin, part.size())));
  }
  return absl::OkStatus();
}

}  // namespace paceline
