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
  std::vector<std::string> names;  // Up to the last that is not empty.
  std::vector<size_t> places;      // Of each wanted column among them.
  CsvRows rows;                    // At the header.
};

// Names are compared without their letter case, unless only that tells two of them apart.
absl::StatusOr<CsvHeader> FindCsvHeader(std::string_view text, std::span<const std::string> wanted);

}  // namespace paceline
