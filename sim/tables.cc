#include "sim/tables.h"

#include <algorithm>
#include <array>
#include <bit>
#include <iterator>
#include <set>

#include "core/model/first_row.h"
#include "sim/job.h"
#include "sim/random.h"

namespace paceline::sim {
namespace {

// So few that micro-batches and steps share many.
constexpr uint64_t kKeyedIds = 30;

}  // namespace

RowUse::RowUse(const pb::Declaration& model, const pb::Task& task) : seed(task.seed()) {
  for (uint32_t i = 0; i < static_cast<uint32_t>(model.tensors_size()); ++i) {
    const pb::TensorInfo& table = InfoOf(model, i);
    if (!IsTable(table)) continue;
    Random random(Draw(seed, i));
    std::set<uint64_t> distinct;
    for (uint64_t count = random.Between(0, 6); count > 0; --count) {
      distinct.insert(IsKeyed(table) ? Draw(i, random.Between(1, kKeyedIds))
                                     : random.Between(0, table.shape(0) - 1));
    }
    tensors.push_back(i);
    ids.emplace_back(distinct.begin(), distinct.end());
    floats += distinct.size() * Width(table);
  }
}

void RowUse::Differentiate(std::span<const float> values) {
  digest = Hash(std::as_bytes(values));
  gradients.clear();
  for (const float value : values) {
    gradients.push_back(value + UnitFloat(Draw(seed, gradients.size())) - 0.5F);
  }
}

float InitialValue(uint32_t tensor, uint32_t array, uint64_t element) {
  return UnitFloat(Draw(tensor, array, element));
}

PlainTable::PlainTable(const pb::Declaration& model, uint32_t tensor, uint64_t seed,
                       uint32_t arrays)
    : info_(InfoOf(model, tensor)), seed_(seed), arrays_(Arrays(GroupOf(model.groups(), info_))) {
  const pb::Hyperparameters& group = GroupOf(model.groups(), info_);
  fresh_state_ = group.algorithm() == pb::Hyperparameters::ALGORITHM_ADAGRAD
                     ? static_cast<float>(group.initial_accumulator_value())
                     : 0;
  for (uint64_t id = 0; id < info_.shape(0); ++id) {
    std::vector<float> values(arrays_ * Width(info_), fresh_state_);
    for (uint64_t i = 0; i < std::min(arrays, arrays_) * Width(info_); ++i) {
      values[i] = InitialValue(tensor, i / Width(info_), id * Width(info_) + i % Width(info_));
    }
    entries_[id] = {.id = id, .values = std::move(values)};
  }
}

void PlainTable::Read(uint64_t id, std::vector<float>& out) const {
  const auto entry = entries_.find(IsKeyed(info_) ? Scramble(id) : id);
  const bool has_row = entry != entries_.end() && !entry->second.values.empty();
  const std::vector<float> values = has_row ? entry->second.values : FirstValues(id);
  std::copy_n(values.begin(), Width(info_), std::back_inserter(out));
}

void PlainTable::Update(Step step, uint64_t id, const float* gradient,
                        const pb::Hyperparameters& group, uint64_t update, kernels::Clip clip) {
  Entry& entry = entries_[IsKeyed(info_) ? Scramble(id) : id];
  entry.id = id;
  entry.last = step;
  if (++entry.steps < info_.admit_after()) return;
  if (entry.values.empty()) entry.values = FirstValues(id);
  float* const row = entry.values.data();
  kernels::UpdateRows(ForKernel(group), static_cast<int64_t>(update), gradient, clip, {&row, 1},
                      Width(info_));
}

void PlainTable::Age(Step step) {
  std::erase_if(entries_, [&](const auto& entry) {
    return info_.evict_after() > 0 && entry.second.last + info_.evict_after() <= step;
  });
}

std::vector<float> PlainTable::Rows() const {
  std::vector<float> out;
  for (const auto& [key, entry] : entries_) {
    if (entry.values.empty()) continue;
    AppendHeader(entry, out);
    out.insert(out.end(), entry.values.begin(), entry.values.end());
  }
  return out;
}

std::vector<float> PlainTable::Waiting() const {
  std::vector<float> out;
  for (const auto& [key, entry] : entries_) {
    if (!entry.values.empty()) continue;
    AppendHeader(entry, out);
    out.push_back(std::bit_cast<float>(entry.steps));
  }
  return out;
}

std::vector<uint64_t> PlainTable::Ids() const {
  std::vector<uint64_t> ids;
  for (const auto& [key, entry] : entries_) {
    if (!entry.values.empty()) ids.push_back(entry.id);
  }
  return ids;
}

void PlainTable::AppendHeader(const Entry& entry, std::vector<float>& out) const {
  const auto append = [&](uint64_t word) {
    for (const float half : std::bit_cast<std::array<float, 2>>(word)) out.push_back(half);
  };
  append(entry.id);
  if (info_.evict_after() > 0) append(entry.last);
}

std::vector<float> PlainTable::FirstValues(uint64_t id) const {
  std::vector<float> values(arrays_ * Width(info_), fresh_state_);
  FirstRows(seed_, info_.name(), info_.deviation()).Fill(id, {values.data(), Width(info_)});
  return values;
}

}  // namespace paceline::sim
