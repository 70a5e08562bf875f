// Turns the cells of one categorical column into ids: a whole number is its own id, and text has
// its hash. The ids of each reader version are fixed for good, since trained tables are keyed by
// them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "trainer/builtin/csv.h"
#include "trainer/builtin/csv_header.h"
#include "trainer/builtin/csv_rows.h"

namespace paceline {

class IdColumn {
 public:
  // For that one of `columns.categorical`. The header must outlive this.
  IdColumn(const CsvColumns& columns, size_t embedding, const CsvHeader& header);

  absl::Status Add(const CsvRows::Cell& cell);
  // Refuses text among mostly whole numbers, which is more often a gap or a row of totals than a
  // category.
  absl::StatusOr<std::vector<int64_t>> Finish() &&;

 private:
  absl::Status AddText(const CsvRows::Cell& cell);
  absl::Status Error(const CsvRows::Cell& cell, std::string_view cause) const;

  const CsvHeader& header_;
  size_t embedding_;
  bool all_text_;
  bool decimal_comma_;
  bool first_version_;

  std::vector<int64_t> ids_;
  size_t texts_ = 0;
  CsvRows::Cell first_text_;
  // The places in `ids_` of cells such as 12e4, with their hashes. They are numbers in a column
  // without text, and codes in any other.
  std::vector<std::pair<size_t, int64_t>> code_like_;
};

}  // namespace paceline
