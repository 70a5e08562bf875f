#include "trainer/builtin/csv_header.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <tuple>
#include <utility>

#include "absl/strings/match.h"
#include "core/base/status_macros.h"
#include "core/spec/text.h"
#include "trainer/builtin/csv_cells.h"

namespace paceline {
namespace {

using HeaderCells = std::span<const CsvRows::Cell>;

std::vector<size_t> PlacesOf(std::string_view wanted, HeaderCells cells) {
  const std::string name(TrimCell(wanted));
  const std::string composed = Composed(name);
  std::vector<size_t> exact;
  std::vector<size_t> alike;
  for (size_t i = 0; i < cells.size(); ++i) {
    if (cells[i].text.empty() || !absl::EqualsIgnoreCase(Composed(cells[i].text), composed))
      continue;
    (cells[i].text == name ? exact : alike).push_back(i);
  }
  return exact.empty() ? alike : exact;
}

// A row that may be the header.
struct HeaderGuess {
  std::string_view text;  // From that row on.
  char separator = 0;
  size_t line = 0;
  size_t found = 0;      // Of the wanted columns.
  bool tabular = false;  // It has several cells, and the next row as many.
};

// Tries the row that `text` starts with.
std::optional<HeaderGuess> TryAsHeader(std::string_view text, size_t max_bytes, char separator,
                                       size_t line, std::span<const std::string> wanted) {
  CsvRows rows(text.substr(0, max_bytes), separator, line);
  if (!rows.Next().ok() || rows.cells().empty() || rows.cells()[0].line != line)
    return std::nullopt;
  HeaderGuess guess = {text, separator, line};
  guess.found = std::ranges::count_if(
      wanted, [&](const std::string& name) { return !PlacesOf(name, rows.cells()).empty(); });
  const size_t cells = rows.cells().size();
  guess.tabular = cells > 1 && rows.Next().ok() && rows.cells().size() == cells;
  return guess;
}

// The first row that has all wanted columns or, failing that, the likeliest.
std::optional<HeaderGuess> GuessHeader(std::string_view text, std::span<const std::string> wanted) {
  std::optional<HeaderGuess> best;
  const auto consider = [&](const std::optional<HeaderGuess>& guess) {
    if (guess &&
        (!best || std::tie(guess->found, guess->tabular) > std::tie(best->found, best->tabular))) {
      best = guess;
    }
  };
  // Each line is tried afresh, since a title's quotes need not pair up.
  size_t start = 0;
  for (size_t line = 1; line <= kMaxHeaderLine && start < kMaxHeaderBytes; ++line) {
    const std::string_view row = text.substr(start);
    const size_t max_bytes = kMaxHeaderBytes - start;
    for (const char separator : {',', '\t', ';', '|'}) {
      const std::optional<HeaderGuess> guess = TryAsHeader(row, max_bytes, separator, line, wanted);
      if (guess && guess->found == wanted.size()) return guess;
      consider(guess);
    }
    if (row.starts_with('#')) {
      const std::string_view comment =
          row.substr(std::min(row.find_first_not_of("# "), row.size()));
      for (const char separator : {',', '\t', ';', '|', ' '}) {
        consider(TryAsHeader(comment, max_bytes, separator, line, wanted));
      }
    }
    const size_t end = text.find('\n', start);
    if (end == std::string_view::npos) break;
    start = end + 1;
  }
  return best;
}

absl::Status NoSuchColumn(std::string_view name, std::span<const std::string> names, size_t line) {
  constexpr size_t kMaxListed = 50;
  std::vector<std::string> listed(std::min(names.size(), kMaxListed));
  std::ranges::transform(names.first(listed.size()), listed.begin(), spec::Quote);
  if (names.size() > kMaxListed)
    listed.push_back(fmt::format("{} more", names.size() - kMaxListed));
  return absl::InvalidArgumentError(fmt::format(
      "has no column {}; line {} has {}{}", spec::Quote(name), line, fmt::join(listed, ", "),
      names.size() == 1 ? ", and no comma, tab, semicolon or pipe between names" : ""));
}

}  // namespace

absl::Status CsvHeader::ErrorIn(const CsvRows::Cell& cell, size_t wanted,
                                std::string_view cause) const {
  const size_t place = places[wanted];
  return absl::InvalidArgumentError(fmt::format("line {}, column {} ({}): {}", cell.line, place + 1,
                                                spec::Excerpt(names[place]), cause));
}

absl::StatusOr<CsvHeader> FindCsvHeader(std::string_view text,
                                        std::span<const std::string> wanted) {
  const std::optional<HeaderGuess> guess = GuessHeader(text, wanted);
  if (!guess) {
    return absl::InvalidArgumentError(
        fmt::format("has no header in its first {} lines", kMaxHeaderLine));
  }
  CsvHeader header = {.rows = CsvRows(guess->text, guess->separator, guess->line)};
  RETURN_IF_ERROR(header.rows.Next());
  for (const CsvRows::Cell& cell : header.rows.cells()) header.names.push_back(cell.text);
  while (!header.names.empty() && header.names.back().empty()) header.names.pop_back();

  for (const std::string& name : wanted) {
    const std::vector<size_t> places = PlacesOf(name, header.rows.cells());
    if (places.empty()) return NoSuchColumn(name, header.names, guess->line);
    if (places.size() > 1) {
      return absl::InvalidArgumentError(
          fmt::format("line {}: columns {} and {} are both called {}; rename one", guess->line,
                      places[0] + 1, places[1] + 1, spec::Quote(name)));
    }
    header.places.push_back(places[0]);
  }
  return header;
}

}  // namespace paceline
