// Finds a file's header, and with it the separator: the first row that names all wanted columns.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "trainer/builtin/csv_rows.h"

namespace paceline {

// The header lies within this much of a file.
inline constexpr size_t kMaxHeaderLine = 100;
inline constexpr size_t kMaxHeaderBytes = size_t{1} << 20;

struct CsvHeader {
  // An error that names the line of `cell`, and the `wanted`-th of the wanted columns.
  absl::Status ErrorIn(const CsvRows::Cell& cell, size_t wanted, std::string_view cause) const;

  std::vector<std::string> names;  // Up to the last that is not empty.
  std::vector<size_t> places;      // Of each wanted column among them.
  CsvRows rows;                    // At the header.
};

// Names are compared without their letter case and Unicode form, unless only those tell two of them
// apart. If no plain row is the header, it may be a comment: NumPy writes "# user rating".
absl::StatusOr<CsvHeader> FindCsvHeader(std::string_view text, std::span<const std::string> wanted);

}  // namespace paceline
