// The simulated job's tables: what its trainers do with them, and what they should then hold.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "core/model/declaration.h"
#include "proto/protocol.pb.h"

namespace paceline::sim {

// What one micro-batch reads of all tables, and the gradients that it makes of that.
struct RowUse {
  RowUse() = default;
  RowUse(const pb::Declaration& model, const pb::Task& task);

  // `values` are the rows, table after table.
  void Differentiate(std::span<const float> values);

  uint64_t seed = 0;
  std::vector<uint32_t> tensors;
  std::vector<std::vector<uint64_t>> ids;  // By table, each distinct.
  uint64_t floats = 0;
  uint64_t digest = 0;           // Of what was read.
  std::vector<float> gradients;  // In the same order.
};

// Of a table with a fixed number of rows.
float InitialValue(uint32_t tensor, uint32_t array, uint64_t element);

// A whole table in a map. It shares the kernels and the first values with the real thing, and
// nothing of partitions, slots, sweeps or snapshots.
class PlainTable {
 public:
  // Starts with `arrays` arrays of initial values.
  PlainTable(const pb::Declaration& model, uint32_t tensor, uint64_t seed, uint32_t arrays);

  void Read(uint64_t id, std::vector<float>& out) const;
  void Update(Step step, uint64_t id, const float* gradient, const pb::Hyperparameters& group,
              uint64_t update, kernels::Clip clip);
  void Age(Step step);

  // As in a checkpoint: its rows, and the ids that wait.
  [[nodiscard]] std::vector<float> Rows() const;
  [[nodiscard]] std::vector<float> Waiting() const;
  // As in the model's file.
  [[nodiscard]] std::vector<uint64_t> Ids() const;

 private:
  struct Entry {
    uint64_t id = 0;
    uint64_t last = 0;
    uint32_t steps = 0;
    std::vector<float> values;  // None until it is admitted.
  };

  void AppendHeader(const Entry& entry, std::vector<float>& out) const;
  [[nodiscard]] std::vector<float> FirstValues(uint64_t id) const;

  pb::TensorInfo info_;
  uint64_t seed_;
  uint32_t arrays_;
  float fresh_state_;
  std::map<uint64_t, Entry> entries_;  // By key.
};

}  // namespace paceline::sim
