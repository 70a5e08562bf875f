#include "core/state/tables/rows.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <numeric>
#include <ranges>
#include <utility>

#include "core/base/row_loops.h"
#include "core/model/declaration.h"

namespace paceline {

RowFormat::RowFormat(const pb::Declaration& declaration) {
  for (const pb::TensorInfo& tensor : declaration.tensors()) {
    if (IsTable(tensor)) widths_.push_back(Width(tensor));
  }
}

uint64_t RowFormat::Bytes(const RowCounts& counts) const {
  uint64_t bytes = 0;
  for (int i = 0; i < counts.size() && bytes <= kMaxRowsBytes; ++i) {
    bytes += std::min(counts[i], kMaxRowsBytes) * (sizeof(uint64_t) + widths_[i] * sizeof(float));
  }
  return bytes;
}

bool RowFormat::Fits(const RowCounts& counts, size_t bytes) const {
  return (counts.empty() || std::cmp_equal(counts.size(), widths_.size())) &&
         bytes <= kMaxRowsBytes && bytes == Bytes(counts);
}

absl::StatusOr<std::vector<RowList>> RowFormat::Unpack(const PackedRows& rows) const {
  const std::byte* bytes = rows.payload.bytes().data();
  if (!Fits(rows.counts, rows.payload.size()) ||
      reinterpret_cast<uintptr_t>(bytes) % alignof(uint64_t) != 0) {
    return absl::InvalidArgumentError("the gradients of rows are malformed, or over 4 GiB");
  }
  std::vector<RowList> tables(widths_.size());
  const auto* ids = reinterpret_cast<const uint64_t*>(bytes);
  const auto* values = reinterpret_cast<const float*>(
      ids + std::accumulate(rows.counts.begin(), rows.counts.end(), uint64_t{0}));
  for (int i = 0; i < rows.counts.size(); ++i) {
    tables[i] = {{ids, rows.counts[i]}, values};
    ids += rows.counts[i];
    values += rows.counts[i] * widths_[i];
  }
  return tables;
}

std::vector<PackedRows> RowFormat::Split(std::span<const RowList> tables,
                                         std::span<const TablePlace> places, size_t holders,
                                         BufferPool& pool) const {
  std::vector<PackedRows> parts(holders);
  for (PackedRows& part : parts) part.counts.Resize(static_cast<int>(tables.size()), 0);
  std::vector<uint16_t> holder_of;
  for (size_t table = 0; table < tables.size(); ++table) {
    const std::span ids = tables[table].ids;
    std::vector<uint64_t> counts(holders);
    holder_of.resize(holder_of.size() + ids.size());
    std::ranges::transform(ids, std::span(holder_of).last(ids.size()).begin(), [&](uint64_t id) {
      const uint32_t holder = holders == 1 ? 0 : places[table].HolderOf(id);
      ++counts[holder];
      return holder;
    });
    for (size_t i = 0; i < holders; ++i) parts[i].counts[static_cast<int>(table)] = counts[i];
  }

  std::vector<std::pair<uint64_t*, float*>> cursors;
  for (PackedRows& part : parts) {
    part.payload = pool.LendAbout(Bytes(part.counts));
    auto* ids = reinterpret_cast<uint64_t*>(part.payload.floats());
    const uint64_t rows = std::accumulate(part.counts.begin(), part.counts.end(), uint64_t{0});
    cursors.emplace_back(ids, reinterpret_cast<float*>(ids + rows));
  }
  auto holder = holder_of.begin();
  for (size_t table = 0; table < tables.size(); ++table) {
    const float* row = tables[table].values;
    for (const uint64_t id : tables[table].ids) {
      auto& [ids, values] = cursors[*holder++];
      *ids++ = id;
      CopyRow(row, widths_[table], values);
      values += widths_[table];
      row += widths_[table];
    }
  }
  return parts;
}

void RowSum::Compute(std::span<const Term> terms, uint64_t width, double total_weight) {
  constexpr uint32_t kRepeated = std::numeric_limits<uint32_t>::max();
  index_.Clear();
  row_of_.clear();
  for (const Term& term : terms) {
    row_of_.resize(row_of_.size() + term.rows.ids.size());
    index_.AddAll(term.rows.ids, std::span(row_of_).last(term.rows.ids.size()).data());
  }

  starts_.assign(index_.size(), 0);  // For now, how many terms each row has.
  last_terms_.assign(index_.size(), terms.size());
  std::span rest(row_of_);
  for (uint32_t term = 0; term < terms.size(); ++term) {
    for (uint32_t& row : rest.first(terms[term].rows.ids.size())) {
      // Only a faulty peer repeats an id, but a tree has no room for that.
      if (std::exchange(last_terms_[row], term) == term) {
        row = kRepeated;
      } else {
        ++starts_[row];
      }
    }
    rest = rest.subspan(terms[term].rows.ids.size());
  }

  // A counting sort, which fills each row's terms from its end.
  starts_.push_back(0);
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
  terms_.resize(starts_.back());
  auto row = row_of_.rbegin();
  for (const auto& term : std::views::reverse(terms)) {
    for (size_t i = term.rows.ids.size(); i-- > 0; ++row) {
      if (*row == kRepeated) continue;
      terms_[--starts_[*row]] = {term.micro_batch, term.weight, term.rows.values + i * width};
    }
  }

  values_.resize(std::max(values_.size(), index_.size() * width));
  squares_.resize(index_.size());
  kernels::RowMeansAndSquares({terms_, total_weight}, starts_, width, values_.data(),
                              squares_.data());
}

}  // namespace paceline
