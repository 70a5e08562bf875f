#include "trainer/tables.h"

#include <sys/mman.h>

#include <algorithm>
#include <stdexcept>

#include "kernels/copy.h"
#include "trainer/wire.h"

namespace paceline::trainer {
namespace {

// The limits of one round trip.
constexpr uint64_t kMaxIdsAtOnce = 1 << 20;
constexpr uint64_t kMaxFloatsAtOnce = 1 << 24;
// Beyond this, fetched rows are forgotten.
constexpr uint64_t kMaxKeptFloats = 1 << 24;

std::span<const uint64_t> IdsOf(const paceline_ids& list) {
  return {reinterpret_cast<const uint64_t*>(list.ids), list.count};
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
    const auto is_beyond = [&](uint64_t id) { return table.rows > 0 && id >= table.rows; };
    for (std::span rest = IdsOf(list);
         !rest.empty() && ids < kMaxIdsAtOnce && floats < kMaxFloatsAtOnce;) {
      // The limits hold even if all of these ids are new.
      const uint64_t room =
          std::min(kMaxIdsAtOnce - ids, (kMaxFloatsAtOnce - floats - 1) / table.width + 1);
      const std::span some = rest.first(std::min(rest.size(), room));
      const std::span run(some.begin(), std::ranges::find_if(some, is_beyond));
      rest = rest.subspan(std::min(run.size() + 1, some.size()));
      const size_t known = table.wanted.size();
      Number(run, table.wanted);
      ids += table.wanted.size() - known;
      floats += (table.wanted.size() - known) * table.width;
    }
  }
  Fetch();
}

void Tables::Gather(const paceline_ids& list, float* rows) {
  Table& table = Find(list.table);
  CheckRange(table, list);
  const uint64_t at_once = std::min(kMaxIdsAtOnce, kMaxFloatsAtOnce / table.width);
  for (std::span rest = IdsOf(list); !rest.empty();) {
    const std::span ids = rest.first(std::min(rest.size(), at_once));
    rest = rest.subspan(ids.size());
    if (used_floats_ > kMaxKeptFloats) Forget();
    const std::span numbers = Number(ids, table.wanted);
    Fetch();
    kernels::GatherRows(table.fetched, numbers, table.width, rows);
    rows += ids.size() * table.width;
  }
}

void Tables::Scatter(const paceline_ids& list, const float* gradients) {
  Table& table = Find(list.table);
  CheckRange(table, list);
  const size_t begun = table.touched.size();
  const std::span numbers = Number(IdsOf(list), table.touched);
  if (const size_t floats = table.touched.size() * table.width; table.gradients.size() < floats) {
    table.gradients.resize(floats + floats / 4);
  }
  kernels::SumRows(gradients, numbers, table.width, begun, table.gradients.data());
}

void Tables::Fingerprint(Fingerprinter& fingerprinter) const {
  for (const auto& [tensor, table] : tables_) {
    for (size_t i = 0; i < table.touched.size(); ++i) {
      fingerprinter.AddRow(tensor, table.touched.ids()[i],
                           std::span(table.gradients).subspan(i * table.width, table.width));
    }
  }
}

Tables::Packed Tables::Pack(PayloadBuffer& buffer) const {
  Packed packed;
  for (const auto& [tensor, table] : tables_) {
    packed.counts.push_back(table.touched.size());
    packed.bytes += table.touched.size() * (sizeof(uint64_t) + table.width * sizeof(float));
  }
  if (packed.bytes == 0) return {};
  std::byte* out = buffer.Reserve(packed.bytes);
  const auto append = [&](const auto* from, size_t count) {
    out = std::copy_n(reinterpret_cast<const std::byte*>(from), count * sizeof *from, out);
  };
  for (const auto& [tensor, table] : tables_)
    append(table.touched.ids().data(), table.touched.size());
  for (const auto& [tensor, table] : tables_) {
    append(table.gradients.data(), table.touched.size() * table.width);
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

std::span<const uint32_t> Tables::Number(std::span<const uint64_t> ids, IdIndex& index) {
  numbers_.resize(std::max(numbers_.size(), ids.size()));
  index.AddAll(ids, numbers_.data());
  return {numbers_.data(), ids.size()};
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
