#include "core/checkpoint/import.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "core/base/status_macros.h"
#include "core/checkpoint/checkpoint.h"
#include "core/checkpoint/file_names.h"
#include "core/checkpoint/master_weights.h"
#include "core/model/declaration.h"
#include "core/model/layout.h"
#include "core/spec/s3_url.h"

namespace paceline {

absl::StatusOr<StoredWeights> OpenWeights(FileSystem& files, const std::string& path) {
  const auto names = files.List(path);
  if (IsS3Url(path) && absl::IsUnavailable(names.status())) return names.status();
  if (names.ok()) {
    if (std::ranges::count(*names, kCheckpointsName) > 0) {
      return absl::InvalidArgumentError(fmt::format(
          "{} is a job's directory: name its model.safetensors, or one of its checkpoints/", path));
    }
    ASSIGN_OR_RETURN(const Checkpoint checkpoint, Checkpoint::Open(files, path, Checking::kAsRead));
    return checkpoint.weights();
  }
  ASSIGN_OR_RETURN(std::unique_ptr<File> file, files.Open(path, FileSystem::Mode::kRead));
  return ReadSafetensors(std::move(file));
}

absl::StatusOr<Import> Import::Match(const StoredWeights& weights, const pb::Declaration& model) {
  const auto differs = [&](std::string_view how) {
    return absl::FailedPreconditionError(
        fmt::format("{} holds another model: {}", weights.path, how));
  };
  std::map<std::string_view, const StoredWeights::Tensor*> stored;
  for (const auto& tensor : weights.tensors) stored[tensor.info.name()] = &tensor;

  Import import;
  const Layout layout(model);
  for (int i = 0; i < model.tensors_size(); ++i) {
    const pb::TensorInfo& tensor = model.tensors(i);
    const StoredWeights::Tensor* found = nullptr;
    const StoredWeights::Tensor* ids = nullptr;
    for (const std::string_view name : ExportedNames(tensor)) {
      if (IsKeyed(tensor)) {
        if (const auto entry = stored.extract(IdsName(name))) ids = entry.mapped();
      }
      if (const auto entry = stored.extract(name); entry && found == nullptr)
        found = entry.mapped();
    }
    if (tensor.hidden()) continue;
    if (found == nullptr) return differs(fmt::format("it lacks {}", tensor.name()));
    pb::TensorInfo wanted = tensor;
    if (IsKeyed(tensor)) {
      if (ids == nullptr || ids->info.dtype() != pb::TensorInfo::DTYPE_I64 ||
          ids->info.shape_size() != 1) {
        return differs(fmt::format("it lacks {}, a vector of I64", IdsName(tensor.name())));
      }
      wanted.set_shape(0, ids->info.shape(0));
    }
    if (!std::ranges::equal(found->info.shape(), wanted.shape())) {
      return differs(fmt::format("its {} has shape {}, and the job's has {}", tensor.name(),
                                 FormatShape(found->info), FormatShape(wanted)));
    }
    if (found->info.dtype() != tensor.dtype()) {
      return differs(fmt::format("its {} is {}, and the job's is {}", tensor.name(),
                                 DtypeName(found->info.dtype()), DtypeName(tensor.dtype())));
    }
    if (IsTable(tensor)) {
      import.tables_[i] = {*found, ids != nullptr ? std::optional(*ids) : std::nullopt};
      continue;
    }
    import.sources_.push_back({layout.tensors()[i], *found, HasMasterWeights(tensor)});
  }
  if (!stored.empty()) return differs(fmt::format("the job has no {}", stored.begin()->first));
  return import;
}

absl::Status Import::Overlay(uint64_t first_float, std::span<std::byte> weights) const {
  const Range wanted{first_float, first_float + weights.size() / sizeof(float)};
  auto source = std::ranges::upper_bound(sources_, wanted.begin, {},
                                         [](const Source& each) { return each.floats.end; });
  for (; source != sources_.end() && source->floats.begin < wanted.end; ++source) {
    const StoredWeights::Tensor& tensor = source->tensor;
    const Range part = source->floats.Intersect(wanted);
    const uint64_t unit = source->widens ? ElementBytes(tensor.info.dtype()) : sizeof(float);
    const uint64_t skipped = (part.begin - source->floats.begin) * unit;
    std::vector<std::byte> values(std::min(part.size() * unit, Bytes(tensor.info) - skipped));
    RETURN_IF_ERROR(tensor.file->Read(tensor.offset + skipped, values));
    Widen(source->widens ? tensor.info.dtype() : pb::TensorInfo::DTYPE_F32, values,
          reinterpret_cast<float*>(weights.data()) + (part.begin - wanted.begin));
  }
  return absl::OkStatus();
}

std::optional<uint64_t> Import::Rows(uint32_t tensor) const {
  const auto table = tables_.find(tensor);
  return table == tables_.end() ? std::nullopt : std::optional(table->second.rows.info.shape(0));
}

absl::Status Import::StreamRecords(
    const Section& section,
    const std::function<absl::Status(std::span<const std::byte>)>& consume) const {
  constexpr uint64_t kFloatsAtOnce = 1 << 18;
  const Table& table = tables_.at(section.tensor);
  const uint64_t floats = section.record_floats();
  const uint64_t at_once = kFloatsAtOnce / floats + 1;
  std::optional<uint64_t> last_key;
  for (uint64_t row = 0; row < table.rows.info.shape(0); row += at_once) {
    const Range rows{row, std::min(row + at_once, table.rows.info.shape(0))};
    std::vector<float> records(rows.size() * floats);
    std::byte* bytes = std::as_writable_bytes(std::span(records)).data();
    const uint64_t stride = floats * sizeof(float);
    RETURN_IF_ERROR(
        ReadRows(table.rows, rows, bytes + section.header_floats() * sizeof(float), stride));
    if (table.ids) RETURN_IF_ERROR(ReadRows(*table.ids, rows, bytes, stride));
    for (uint64_t i = 0; i < rows.size(); ++i) {
      if (!table.ids) StoreWord(row + i, &records[i * floats]);
      const uint64_t key = section.Key(LoadWord(&records[i * floats]));
      if (std::exchange(last_key, key) < key) continue;
      return absl::FailedPreconditionError(
          fmt::format("in {}, the ids of {} are not distinct and in the order of an exported table",
                      table.rows.file->path(), table.rows.info.name()));
    }
    RETURN_IF_ERROR(consume(std::as_bytes(std::span(records))));
  }
  return absl::OkStatus();
}

}  // namespace paceline
