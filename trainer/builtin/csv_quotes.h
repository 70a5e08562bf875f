// Tells quotes that enclose a cell from quotes that are text. In a file that quotes nothing, the
// cells `"Big` and `12"` would otherwise pair up, and swallow all the rows between them.
#pragma once

#include <functional>
#include <span>

#include "absl/status/status.h"
#include "trainer/builtin/csv_rows.h"

namespace paceline {

using IsSample = std::function<bool(std::span<const CsvRows::Cell>)>;

// How to read the rows below `header`. Tab-separated files are often written with no quoting. One
// is read so if every line has as many cells as the header, and each line with a quote is a sample.
Quoting QuotingBelow(const CsvRows& header, const IsSample& is_sample);

// Refuses a row of several lines that look like rows of their own: the first and the last have at
// least `columns` cells, and most of them are samples.
absl::Status CheckNoRowsSwallowed(const CsvRows& row, size_t columns, const IsSample& is_sample);

}  // namespace paceline
