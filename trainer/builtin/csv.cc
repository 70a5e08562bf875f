#include "trainer/builtin/csv.h"

#include <fmt/core.h>

#include <algorithm>
#include <optional>
#include <string_view>
#include <utility>

#include "core/spec/text.h"
#include "core/status_macros.h"
#include "trainer/builtin/csv_cells.h"
#include "trainer/builtin/csv_header.h"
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

// Turns the rows under a header into samples.
class SampleCollector {
 public:
  SampleCollector(const CsvHeader& header, const CsvColumns& columns)
      : header_(header), columns_(columns), texts_(columns.categorical.size()) {
    samples_.ids.resize(columns.categorical.size());
    samples_.numbers.resize(columns.numeric.size());
  }

  absl::Status AddRow() {
    size_t wanted = 0;
    while (wanted < samples_.ids.size()) RETURN_IF_ERROR(AddId(wanted++));
    for (std::vector<float>& column : samples_.numbers)
      RETURN_IF_ERROR(AddNumber(wanted++, column));
    return AddNumber(wanted, samples_.targets);
  }

  // Text among whole numbers is more often a gap or a row of totals than a category.
  absl::StatusOr<CsvSamples> Finish() && {
    for (const Texts& texts : texts_) {
      if (texts.count > 0 && 2 * texts.count < samples_.size()) return texts.error_at_first;
    }
    return std::move(samples_);
  }

 private:
  // The cells of a categorical column that are no whole numbers.
  struct Texts {
    size_t count = 0;
    absl::Status error_at_first;
  };

  const CsvRows::Cell& CellOf(size_t wanted) const {
    return header_.rows.cells()[header_.places[wanted]];
  }

  absl::Status ErrorAt(size_t wanted, absl::string_view cause) const {
    const size_t place = header_.places[wanted];
    return absl::InvalidArgumentError(
        fmt::format("line {}, column {} ({}): {}", CellOf(wanted).line, place + 1,
                    spec::Excerpt(header_.names[place]), std::string(cause)));
  }

  absl::Status AddId(size_t wanted) {
    const std::string& cell = CellOf(wanted).text;
    std::optional<int64_t> id;
    if (!columns_.categorical[wanted].text) id = AsWholeNumber(cell, columns_.decimal_comma);
    if (!id) {
      const absl::StatusOr<int64_t> hash = IdOfText(cell);
      if (!hash.ok()) return ErrorAt(wanted, hash.status().message());
      id = *hash;
      if (texts_[wanted].count++ == 0) {
        texts_[wanted].error_at_first = ErrorAt(
            wanted,
            fmt::format("expected a whole number, as in most rows, found {}; if it is a category, "
                        "set spec.model.recommender.embeddings[{}].text to true",
                        spec::Quote(cell), wanted));
      }
    }
    samples_.ids[wanted].push_back(*id);
    return absl::OkStatus();
  }

  absl::Status AddNumber(size_t wanted, std::vector<float>& column) const {
    const absl::StatusOr<float> number = ParseFloat(CellOf(wanted).text, columns_.decimal_comma);
    if (!number.ok()) return ErrorAt(wanted, number.status().message());
    column.push_back(*number);
    return absl::OkStatus();
  }

  const CsvHeader& header_;
  const CsvColumns& columns_;
  std::vector<Texts> texts_;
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

  CsvRows& rows = header.rows;
  const size_t header_cells = rows.cells().size();
  RETURN_IF_ERROR(rows.Next());
  if (rows.cells().empty()) return absl::InvalidArgumentError("has no rows under its header");
  // Some programs end every row with a separator. In a single row, it means that cells have moved.
  const size_t most_cells = std::max(header_cells, rows.cells().size());

  SampleCollector samples(header, columns);
  while (!rows.cells().empty()) {
    RETURN_IF_ERROR(CheckRowLength(rows.cells(), header.names.size(), most_cells));
    RETURN_IF_ERROR(samples.AddRow());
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
