// Cuts text into rows of cells. Lines end in "\n".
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

// How to mend a file in which a quote was meant as text.
inline constexpr std::string_view kStrayQuoteAdvice =
    R"(write a quote that is text twice, in a quoted cell, as in "12"" disc")";

enum class Quoting {
  kRfc4180,      // Quotes may hold separators and line ends.
  kWithinCells,  // Every separator and line end counts, and a quote without a partner is text.
};

class CsvRows {
 public:
  struct Cell {
    std::string text;  // Unquoted and trimmed.
    size_t line = 0;   // Where it starts.
  };

  // `text` starts at that line of its file, and must outlive this.
  CsvRows(std::string_view text, char separator, size_t line, Quoting quoting = Quoting::kRfc4180)
      : rest_(text), separator_(separator), line_(line), quoting_(quoting) {}

  char separator() const { return separator_; }
  void set_quoting(Quoting quoting) { quoting_ = quoting; }

  // Goes to the next row that has anything in it. Errors start with a line and a column.
  absl::Status Next();
  // That row, or no cells at the end.
  std::span<const Cell> cells() const { return std::span(cells_).first(count_); }
  // That row as it is written, without its last line end, and the text that follows it.
  std::string_view text() const { return text_; }
  std::string_view rest() const { return rest_; }

 private:
  absl::Status ReadRow();
  // These stop at the separator or the line's end that follows the cell.
  absl::Status ReadCell(std::string& text);
  std::string_view TakeUpToEndOfCell();
  void SkipSpaces();
  bool AtEndOfCell() const;
  absl::Status Error(std::string_view cause) const;

  std::string_view rest_;
  char separator_;
  size_t line_;
  Quoting quoting_;
  std::string_view text_;
  std::vector<Cell> cells_;  // Only grows, so that each row uses the last one's strings again.
  size_t count_ = 0;
};

}  // namespace paceline
