// Cuts text into rows of cells, with the quoting of RFC 4180. Lines end in "\n".
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"

namespace paceline {

inline constexpr size_t kMaxCsvColumns = 16384;

// `text` without the spaces, tabs, line ends and no-break spaces around it.
std::string_view TrimCell(std::string_view text);

class CsvRows {
 public:
  struct Cell {
    std::string text;  // Unquoted and trimmed.
    size_t line = 0;   // Where it starts.
  };

  // `text` starts at that line of its file, and must outlive this.
  CsvRows(std::string_view text, char separator, size_t line)
      : rest_(text), separator_(separator), line_(line) {}

  // Goes to the next row that has anything in it. Errors start with a line and a column.
  absl::Status Next();
  // That row, or no cells at the end.
  std::span<const Cell> cells() const { return std::span(cells_).first(count_); }

 private:
  absl::Status ReadRow();
  // These stop at the separator or the line's end that follows the cell.
  absl::Status ReadCell(std::string& text);
  void SkipSpaces();
  bool AtEndOfCell() const;
  absl::Status Error(std::string_view cause) const;

  std::string_view rest_;
  char separator_;
  size_t line_;
  std::vector<Cell> cells_;  // Only grows, so that each row uses the last one's strings again.
  size_t count_ = 0;
};

}  // namespace paceline
