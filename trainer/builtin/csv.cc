#include "trainer/builtin/csv.h"

#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <string_view>
#include <utility>

#include "core/base/status_macros.h"
#include "core/spec/text.h"
#include "trainer/builtin/csv_cells.h"
#include "trainer/builtin/csv_header.h"
#include "trainer/builtin/csv_ids.h"
#include "trainer/builtin/csv_quotes.h"
#include "trainer/builtin/data_file.h"

namespace paceline {
namespace {

absl::StatusOr<std::string> TextOfCsv(std::span<const uint8_t> file) {
  ASSIGN_OR_RETURN(const std::string bytes, Unpack(file));
  ASSIGN_OR_RETURN(std::string text, spec::DecodeText(bytes));
  if (text.empty()) return absl::InvalidArgumentError("is empty");
  if (const size_t nul = text.find('\0'); nul != std::string::npos) {
    return absl::InvalidArgumentError(
        fmt::format("line {} has a NUL byte, so this is not text; save it as CSV in UTF-8",
                    1 + std::ranges::count(std::string_view(text).substr(0, nul), '\n')));
  }
  return text;
}

// A row may have empty cells beyond the header's names, up to `most` cells in all.
absl::Status CheckRowLength(std::span<const CsvRows::Cell> cells, size_t names, size_t most) {
  const auto is_empty = [](const CsvRows::Cell& cell) { return cell.text.empty(); };
  if (cells.size() >= names && cells.size() <= most &&
      std::ranges::all_of(cells.subspan(names), is_empty)) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(fmt::format(
      "line {} has {} cell{}, but the header has {}{}", cells[0].line, cells.size(),
      cells.size() == 1 ? "" : "s", names,
      cells.size() > names ? "; put quotes around a cell that holds the separator" : ""));
}

// Turns the rows under a header into samples. The wanted columns are the categorical ones, then
// the numeric ones, and then the target.
class SampleCollector {
 public:
  using Row = std::span<const CsvRows::Cell>;

  SampleCollector(const CsvHeader& header, const CsvColumns& columns)
      : header_(header), decimal_comma_(columns.decimal_comma) {
    for (size_t i = 0; i < columns.categorical.size(); ++i) ids_.emplace_back(columns, i, header);
    samples_.numbers.resize(columns.numeric.size());
  }

  // Whether the row has a number wherever one is wanted.
  bool IsSample(Row row) const {
    return std::ranges::all_of(std::span(header_.places).subspan(ids_.size()), [&](size_t place) {
      return ParseFloat(row[place].text, decimal_comma_).ok();
    });
  }

  absl::Status Add(Row row) {
    size_t wanted = 0;
    for (IdColumn& column : ids_) RETURN_IF_ERROR(column.Add(row[header_.places[wanted++]]));
    for (std::vector<float>& column : samples_.numbers) {
      RETURN_IF_ERROR(AddNumber(row, wanted++, column));
    }
    return AddNumber(row, wanted, samples_.targets);
  }

  absl::StatusOr<CsvSamples> Finish() && {
    for (IdColumn& column : ids_) {
      ASSIGN_OR_RETURN(samples_.ids.emplace_back(), std::move(column).Finish());
    }
    return std::move(samples_);
  }

 private:
  absl::Status AddNumber(Row row, size_t wanted, std::vector<float>& column) const {
    const CsvRows::Cell& cell = row[header_.places[wanted]];
    const absl::StatusOr<float> number = ParseFloat(cell.text, decimal_comma_);
    if (!number.ok()) return header_.ErrorIn(cell, wanted, std::string(number.status().message()));
    column.push_back(*number);
    return absl::OkStatus();
  }

  const CsvHeader& header_;
  const bool decimal_comma_;
  std::vector<IdColumn> ids_;
  CsvSamples samples_;
};

}  // namespace

absl::StatusOr<CsvSamples> ParseCsv(std::span<const uint8_t> file, const CsvColumns& columns) {
  ASSIGN_OR_RETURN(const std::string text, TextOfCsv(file));
  std::vector<std::string> wanted(columns.categorical.size());
  std::ranges::transform(columns.categorical, wanted.begin(), &CsvColumns::Categorical::name);
  wanted.insert(wanted.end(), columns.numeric.begin(), columns.numeric.end());
  wanted.push_back(columns.target);
  ASSIGN_OR_RETURN(CsvHeader header, FindCsvHeader(text, wanted));
  if (std::ranges::count(header.places, header.places.back()) > 1) {
    return absl::InvalidArgumentError(fmt::format(
        "the target {} is also an input; take it out of the model's embeddings and numeric columns",
        spec::Quote(columns.target)));
  }

  SampleCollector samples(header, columns);
  const IsSample is_sample = std::bind_front(&SampleCollector::IsSample, &samples);
  CsvRows& rows = header.rows;
  const size_t header_cells = rows.cells().size();
  const bool expect_stray_quotes = columns.reader_version > 1;
  if (expect_stray_quotes) rows.set_quoting(QuotingBelow(rows, is_sample));
  RETURN_IF_ERROR(rows.Next());
  if (rows.cells().empty()) return absl::InvalidArgumentError("has no rows under its header");
  // Some programs end every row with a separator. In a single row, it means that cells have moved.
  const size_t most_cells = std::max(header_cells, rows.cells().size());

  while (!rows.cells().empty()) {
    if (expect_stray_quotes) {
      RETURN_IF_ERROR(CheckNoRowsSwallowed(rows, header.names.size(), is_sample));
    }
    RETURN_IF_ERROR(CheckRowLength(rows.cells(), header.names.size(), most_cells));
    RETURN_IF_ERROR(samples.Add(rows.cells()));
    RETURN_IF_ERROR(rows.Next());
  }
  return std::move(samples).Finish();
}

absl::StatusOr<CsvSamples> ReadCsv(const std::string& path, const CsvColumns& columns) {
  ASSIGN_OR_RETURN(const std::vector<uint8_t> bytes, ReadDataFile(path));
  absl::StatusOr<CsvSamples> samples = ParseCsv(bytes, columns);
  if (!samples.ok()) return BadFile(path, std::string(samples.status().message()));
  return samples;
}

}  // namespace paceline
