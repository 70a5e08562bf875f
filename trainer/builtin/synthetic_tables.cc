#include "trainer/builtin/synthetic_tables.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "core/base/random.h"
#include "core/base/status_macros.h"
#include "core/spec/limits.h"

namespace paceline {
namespace {

// Rows are read about this many floats at a time, so that they stay in the cache.
constexpr size_t kPieceFloats = size_t{1} << 16;

// A number below `rows` whose logarithm is uniform.
uint64_t Zipf(uint64_t random, uint64_t rows) {
  const double unit = static_cast<double>(random >> 11) * 0x1p-53;
  return std::min(static_cast<uint64_t>(std::pow(static_cast<double>(rows + 1), unit)), rows) - 1;
}

}  // namespace

SyntheticTables::SyntheticTables(const pb::JobSpec& job)
    : seed_(job.seed()),
      first_tensor_(job.model().synthetic().tensors_size()),
      tables_(job.model().synthetic().tables().begin(), job.model().synthetic().tables().end()),
      ids_(tables_.size()) {}

std::vector<ModelTensor> SyntheticTables::Tensors() const {
  std::vector<ModelTensor> tensors;
  for (const pb::Synthetic::Table& table : tables_) {
    const std::string name = fmt::format("table{}", tensors.size());
    const auto width = static_cast<uint64_t>(table.width());
    if (table.keyed()) {
      tensors.push_back({.name = name,
                         .shape = {0, width},
                         .kind = ModelTensor::Kind::kKeyedTable,
                         .deviation = 1,
                         .admit_after = static_cast<uint32_t>(table.admit_after()),
                         .evict_after = static_cast<uint64_t>(table.evict_after())});
    } else {
      tensors.push_back(
          {name, {static_cast<uint64_t>(table.rows()), width}, ModelTensor::Kind::kTable});
    }
  }
  return tensors;
}

uint64_t SyntheticTables::IdCount() const {
  uint64_t count = 0;
  for (const pb::Synthetic::Table& table : tables_) count += table.ids();
  return count;
}

void SyntheticTables::Initialize(Model::Output weights) const {
  size_t tensor = first_tensor_;
  for (const ModelTensor& table : Tensors()) {
    if (table.kind == ModelTensor::Kind::kTable) {
      FillWithNoise(Draw(seed_, NoiseFor::kInitialWeights, tensor),
                    {weights[tensor], table.size()});
    }
    ++tensor;
  }
}

absl::StatusOr<Squares> SyntheticTables::Compute(const Model::MicroBatch& micro_batch,
                                                 TableRows& rows) {
  Squares squares;
  if (tables_.empty()) return squares;
  std::vector<TableRows::Ids> lists;
  for (size_t table = 0; table < tables_.size(); ++table) {
    DrawIds(table, micro_batch);
    lists.push_back({first_tensor_ + table, ids_[table]});
  }
  RETURN_IF_ERROR(micro_batch.loaded());
  RETURN_IF_ERROR(rows.Prefetch(lists));

  for (const auto& [tensor, ids] : lists) {
    const size_t width = tables_[tensor - first_tensor_].width();
    const size_t most = kPieceFloats / width + 1;
    uint64_t key = Draw(seed_, NoiseFor::kTarget, micro_batch.step, micro_batch.number, tensor);
    for (size_t first = 0; first < ids.size(); first += most) {
      const TableRows::Ids some = {tensor, ids.subspan(first, std::min(most, ids.size() - first))};
      piece_.resize(some.ids.size() * width);
      RETURN_IF_ERROR(rows.Gather(some, piece_));
      SubtractNoise(piece_.data(), key, piece_, squares);
      RETURN_IF_ERROR(rows.Scatter(some, piece_));
    }
  }
  return squares;
}

void SyntheticTables::DrawIds(size_t table, const Model::MicroBatch& micro_batch) {
  const pb::Synthetic::Table& spec = tables_[table];
  const auto rows = static_cast<uint64_t>(spec.rows());
  const uint64_t key =
      Draw(seed_, NoiseFor::kIds, micro_batch.step, micro_batch.number, first_tensor_ + table);
  std::vector<int64_t>& ids = ids_[table];
  ids.resize(spec.ids());
  for (size_t i = 0; i < ids.size(); ++i) {
    uint64_t id = 0;
    switch (spec.distribution()) {
      case pb::Synthetic::Table::DISTRIBUTION_UNIFORM:
        id = Scramble(key ^ i) % rows;
        break;
      case pb::Synthetic::Table::DISTRIBUTION_ZIPF:
        id = Zipf(Scramble(key ^ i), rows);
        break;
      case pb::Synthetic::Table::DISTRIBUTION_NEW:
        id = (micro_batch.step * kMaxMicroBatches + micro_batch.number) * ids.size() + i;
        break;
    }
    // Scrambling spreads a keyed table's ids over all 64 bits, and keeps different ones apart.
    ids[i] = static_cast<int64_t>(spec.keyed() ? Scramble(id) : id);
  }
}

}  // namespace paceline
