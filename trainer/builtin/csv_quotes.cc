#include "trainer/builtin/csv_quotes.h"

#include <fmt/core.h>

#include <string_view>

namespace paceline {

Quoting QuotingBelow(const CsvRows& header, const IsSample& is_sample) {
  const auto has_quote = [](std::string_view text) { return text.find('"') != text.npos; };
  if (header.separator() != '\t' || !has_quote(header.rest())) return Quoting::kRfc4180;
  CsvRows lines = header;
  lines.set_quoting(Quoting::kWithinCells);
  while (lines.Next().ok()) {
    if (lines.cells().empty()) return Quoting::kWithinCells;
    if (lines.cells().size() != header.cells().size()) break;
    if (has_quote(lines.text()) && !is_sample(lines.cells())) break;
  }
  return Quoting::kRfc4180;
}

absl::Status CheckNoRowsSwallowed(const CsvRows& row, size_t columns, const IsSample& is_sample) {
  if (row.text().find('\n') == std::string_view::npos) return absl::OkStatus();
  const size_t first_line = row.cells()[0].line;
  size_t last_line = first_line;
  size_t lines = 0;
  size_t samples = 0;
  bool whole = false;
  CsvRows alone(row.text(), row.separator(), first_line, Quoting::kWithinCells);
  while (alone.Next().ok() && !alone.cells().empty()) {
    whole = alone.cells().size() >= columns;
    if (++lines == 1 && !whole) return absl::OkStatus();
    if (whole && is_sample(alone.cells())) ++samples;
    last_line = alone.cells()[0].line;
  }
  if (lines < 2 || !whole || 2 * samples <= lines) return absl::OkStatus();
  return absl::InvalidArgumentError(
      fmt::format("the quotes on lines {} and {} make one cell of what look like {} rows; {}",
                  first_line, last_line, lines, kStrayQuoteAdvice));
}

}  // namespace paceline
