#include "trainer/tables.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>

#include "trainer/wire.h"

namespace paceline::trainer {
namespace {

// Of one round trip, and of all that is kept.
constexpr uint64_t kMaxIdsAtOnce = 1 << 20;
constexpr uint64_t kMaxFloatsAtOnce = 1 << 24;
constexpr uint64_t kMaxKeptFloats = 1 << 24;

// In runs of a fixed length, which the compiler turns into vectors.
void AddTo(float* __restrict sum, const float* __restrict term, uint64_t count) {
  constexpr uint64_t kRun = 16;
  for (; count >= kRun; count -= kRun, sum += kRun, term += kRun) {
#pragma GCC unroll 4
    for (uint64_t i = 0; i < kRun; ++i) sum[i] += term[i];
  }
  for (uint64_t i = 0; i < count; ++i) sum[i] += term[i];
}

}  // namespace

void Tables::Declare(std::span<const paceline_tensor> tensors) {
  for (uint32_t i = 0; i < tensors.size(); ++i) {
    const paceline_tensor& tensor = tensors[i];
    if (tensor.kind != PACELINE_TABLE && tensor.kind != PACELINE_KEYED_TABLE) continue;
    tables_[i] = {.name = tensor.name, .rows = tensor.shape[0], .width = tensor.shape[1]};
  }
}

void Tables::BeginTask() {
  Forget();
  for (auto& [tensor, table] : tables_) table.touched.Clear();
}

void Tables::Prefetch(std::span<const paceline_ids> lists) {
  for (const paceline_ids& list : lists) Find(list.table);
  if (used_floats_ > kMaxKeptFloats) Forget();
  uint64_t ids = 0;
  uint64_t floats = 0;
  for (const paceline_ids& list : lists) {
    Table& table = Find(list.table);
    for (const uint64_t id : std::span(list.ids, list.count)) {
      if (ids == kMaxIdsAtOnce || floats >= kMaxFloatsAtOnce) break;
      const size_t known = table.wanted.size();
      if ((table.rows > 0 && id >= table.rows) || table.wanted.Add(id) < known) continue;
      ++ids;
      floats += table.width;
    }
  }
  Fetch();
}

void Tables::Gather(const paceline_ids& list, float* rows) {
  Table& table = Find(list.table);
  CheckRange(table, list);
  const uint64_t at_once = std::min(kMaxIdsAtOnce, kMaxFloatsAtOnce / table.width);
  for (std::span rest(list.ids, list.count); !rest.empty();) {
    const std::span ids = rest.first(std::min(rest.size(), at_once));
    rest = rest.subspan(ids.size());
    if (used_floats_ > kMaxKeptFloats) Forget();
    numbers_.resize(ids.size());
    std::ranges::transform(ids, numbers_.begin(),
                           [&](uint64_t id) { return table.wanted.Add(id); });
    Fetch();
    for (const uint32_t number : numbers_) {
      rows = std::copy_n(table.fetched[number], table.width, rows);
    }
  }
}

void Tables::Scatter(const paceline_ids& list, const float* gradients) {
  Table& table = Find(list.table);
  CheckRange(table, list);
  const size_t known = table.touched.size();
  numbers_.resize(list.count);
  std::ranges::transform(std::span(list.ids, list.count), numbers_.begin(),
                         [&](uint64_t id) { return table.touched.Add(id); });
  table.gradients.resize(std::max(table.gradients.size(), table.touched.size() * table.width));
  for (size_t next_new = known; const uint32_t number : numbers_) {
    float* row = &table.gradients[number * table.width];
    if (number == next_new) {
      std::copy_n(gradients, table.width, row);
      ++next_new;
    } else {
      AddTo(row, gradients, table.width);
    }
    gradients += table.width;
  }
}

Tables::Packed Tables::Pack(Parcels& parcels) const {
  Packed packed;
  for (const auto& [tensor, table] : tables_) {
    packed.counts.push_back(table.touched.size());
    packed.bytes += table.touched.size() * (sizeof(uint64_t) + table.width * sizeof(float));
  }
  if (packed.bytes == 0) return {};
  std::byte* out = parcels.Room(packed.bytes);
  for (const auto& [tensor, table] : tables_) {
    out = std::ranges::copy(std::as_bytes(table.touched.ids()), out).out;
  }
  for (const auto& [tensor, table] : tables_) {
    const std::span rows(table.gradients.data(), table.touched.size() * table.width);
    out = std::ranges::copy(std::as_bytes(rows), out).out;
  }
  return packed;
}

Tables::Table& Tables::Find(uint32_t tensor) {
  const auto table = tables_.find(tensor);
  if (table != tables_.end()) return table->second;
  throw std::invalid_argument("tensor " + std::to_string(tensor) + " is not a table");
}

void Tables::CheckRange(const Table& table, const paceline_ids& list) {
  for (const int64_t id : std::span(list.ids, table.rows > 0 ? list.count : 0)) {
    if (static_cast<uint64_t>(id) < table.rows) continue;
    throw std::out_of_range("id " + std::to_string(id) + " is out of range for " + table.name +
                            ", which has " + std::to_string(table.rows) + " rows");
  }
}

void Tables::Fetch() {
  std::vector<IdList> lists;
  for (const auto& [tensor, table] : tables_) {
    const std::span missing = table.wanted.ids().subspan(table.fetched.size());
    if (!missing.empty()) lists.push_back({tensor, missing});
  }
  if (lists.empty()) return;
  channel_.Send(EncodeLookup(lists, used_floats_));
  const Frame answer = channel_.Receive();
  if (!std::holds_alternative<Found>(Decode(answer.message))) {
    throw std::runtime_error("the worker did not answer a lookup");
  }
  if (const ino_t buffer = InodeOf(answer); buffer != last_buffer_) {
    buffers_.push_back(MapPayload(answer, PROT_READ));
    last_buffer_ = buffer;
  }
  for (auto& [tensor, table] : tables_) {
    for (; table.fetched.size() < table.wanted.size(); used_floats_ += table.width) {
      table.fetched.push_back(buffers_.back().get() + used_floats_);
    }
  }
}

void Tables::Forget() {
  for (auto& [tensor, table] : tables_) {
    table.wanted.Clear();
    table.fetched.clear();
  }
  if (!buffers_.empty()) buffers_.erase(buffers_.begin(), buffers_.end() - 1);
  used_floats_ = 0;
}

}  // namespace paceline::trainer
