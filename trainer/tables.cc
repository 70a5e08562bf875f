#include "trainer/tables.h"

#include <sys/mman.h>

#include <algorithm>
#include <stdexcept>

#include "core/base/row_loops.h"
#include "trainer/streaming.h"
#include "trainer/wire.h"

namespace paceline::trainer {
namespace {

// The limits of one round trip.
constexpr uint64_t kMaxIdsAtOnce = 1 << 20;
constexpr uint64_t kMaxFloatsAtOnce = 1 << 24;
// Beyond this, fetched rows are forgotten.
constexpr uint64_t kMaxKeptFloats = 1 << 24;

// More rows than this will have left the cache before anybody reads them.
constexpr uint64_t kMaxCachedFloats = 1 << 21;

void CopyRows(std::span<const uint32_t> numbers, std::span<const float* const> rows, uint64_t width,
              float* out) {
  const bool streams = numbers.size() * width > kMaxCachedFloats && width % kLineFloats == 0 &&
                       reinterpret_cast<uintptr_t>(out) % (kLineFloats * sizeof(float)) == 0;
  for (size_t i = 0; i < numbers.size(); ++i, out += width) {
    PrefetchRow(rows[numbers[std::min(i + kRowsAhead, numbers.size() - 1)]], width);
    if (streams) {
      Stream(rows[numbers[i]], width, out);
    } else {
      CopyRow(rows[numbers[i]], width, out);
    }
  }
  if (streams) EndStreaming();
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
    table.last_ids.assign(ids.begin(), ids.end());
    table.last_numbers.resize(ids.size());
    std::ranges::transform(ids, table.last_numbers.begin(),
                           [&](uint64_t id) { return table.wanted.Add(id); });
    Fetch();
    CopyRows(table.last_numbers, table.fetched, table.width, rows);
    rows += ids.size() * table.width;
  }
}

void Tables::Scatter(const paceline_ids& list, const float* gradients) {
  Table& table = Find(list.table);
  CheckRange(table, list);
  // Usually these are the ids that were just gathered. Their repeats are then known, and only the
  // first occurrence of each needs a search in `touched`.
  const std::span ids(list.ids, list.count);
  const bool gathered =
      std::equal(ids.begin(), ids.end(), table.last_ids.cbegin(), table.last_ids.cend());
  constexpr uint32_t kUnknown = ~0U;
  numbers_.assign(gathered ? table.wanted.size() : 0, kUnknown);
  for (size_t i = 0; i < ids.size(); ++i, gradients += table.width) {
    uint32_t alone = kUnknown;
    uint32_t& number = gathered ? numbers_[table.last_numbers[i]] : alone;
    const size_t known = table.touched.size();
    if (number == kUnknown) number = table.touched.Add(ids[i]);
    if (i + kRowsAhead < ids.size()) PrefetchRow(gradients + kRowsAhead * table.width, table.width);
    if (number < known) {
      AddTo(&table.gradients[number * table.width], gradients, table.width);
      continue;
    }
    if (table.gradients.size() <= number * table.width) {
      table.gradients.resize(2 * (number + size_t{1}) * table.width);
    }
    CopyRow(gradients, table.width, &table.gradients[number * table.width]);
  }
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
    table.last_ids.clear();
  }
  if (!buffers_.empty()) buffers_.erase(buffers_.begin(), buffers_.end() - 1);
  used_floats_ = 0;
}

}  // namespace paceline::trainer
