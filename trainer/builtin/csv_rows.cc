#include "trainer/builtin/csv_rows.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/base/status_macros.h"

namespace paceline {
namespace {

// Takes the quoted text that `rest` starts with. Returns false if its quote is never closed.
bool TakeQuoted(std::string_view& rest, std::string& text) {
  text.clear();
  while (true) {
    const size_t quote = rest.find('"', 1);
    if (quote == std::string_view::npos) return false;
    text += rest.substr(1, quote - 1);
    rest.remove_prefix(quote + 1);
    if (!rest.starts_with('"')) return true;
    text += '"';
  }
}

// `cell` without the quotes around it, if it has a pair.
void Unquote(std::string_view cell, std::string& text) {
  std::string_view rest = cell;
  const bool quoted = rest.starts_with('"') && TakeQuoted(rest, text) && rest.empty();
  text = quoted ? TrimCell(text) : cell;
}

}  // namespace

std::string_view TrimCell(std::string_view text) {
  constexpr std::string_view kSpaces[] = {" ", "\t", "\n", "\u00a0"};
  for (size_t before = 0; before != text.size();) {
    before = text.size();
    for (const std::string_view space : kSpaces) {
      if (text.starts_with(space)) text.remove_prefix(space.size());
      if (text.ends_with(space)) text.remove_suffix(space.size());
    }
  }
  return text;
}

absl::Status CsvRows::Next() {
  while (!rest_.empty()) {
    RETURN_IF_ERROR(ReadRow());
    if (std::ranges::any_of(cells(), [](const Cell& cell) { return !cell.text.empty(); })) {
      return absl::OkStatus();
    }
  }
  count_ = 0;
  return absl::OkStatus();
}

absl::Status CsvRows::ReadRow() {
  const auto start = rest_.begin();
  count_ = 0;
  while (true) {
    if (++count_ > cells_.size()) cells_.emplace_back();
    if (count_ > kMaxCsvColumns) {
      return Error(fmt::format("over the limit of {} columns", kMaxCsvColumns));
    }
    Cell& cell = cells_[count_ - 1];
    cell.line = line_;
    RETURN_IF_ERROR(ReadCell(cell.text));
    text_ = {start, rest_.begin()};
    if (rest_.empty()) return absl::OkStatus();
    const char end = rest_.front();
    rest_.remove_prefix(1);
    if (end == '\n') {
      ++line_;
      return absl::OkStatus();
    }
  }
}

absl::Status CsvRows::ReadCell(std::string& text) {
  if (quoting_ == Quoting::kWithinCells) {
    Unquote(TakeUpToEndOfCell(), text);
    return absl::OkStatus();
  }
  SkipSpaces();
  const std::string_view start = rest_;
  if (rest_.starts_with('"')) {
    if (!TakeQuoted(rest_, text)) {
      return Error(fmt::format("a quote is never closed; {}", kStrayQuoteAdvice));
    }
    const auto lines = static_cast<size_t>(std::ranges::count(text, '\n'));
    SkipSpaces();
    if (AtEndOfCell()) {
      line_ += lines;
      text = TrimCell(text);
      return absl::OkStatus();
    }
    // A file that quotes nothing may have a cell such as: "Heroes" (live). Over several lines, a
    // stray quote is more likely, and would swallow rows.
    if (lines > 0) {
      return Error(fmt::format("a quote is closed only in the middle of a cell on line {}; {}",
                               line_ + lines, kStrayQuoteAdvice));
    }
    rest_ = start;
  }
  text = TakeUpToEndOfCell();
  return absl::OkStatus();
}

std::string_view CsvRows::TakeUpToEndOfCell() {
  const auto start = rest_.begin();
  while (!AtEndOfCell()) rest_.remove_prefix(1);
  return TrimCell({start, rest_.begin()});
}

void CsvRows::SkipSpaces() {
  while (!AtEndOfCell() && (rest_.front() == ' ' || rest_.front() == '\t')) rest_.remove_prefix(1);
}

bool CsvRows::AtEndOfCell() const {
  return rest_.empty() || rest_.front() == separator_ || rest_.front() == '\n';
}

absl::Status CsvRows::Error(std::string_view cause) const {
  return absl::InvalidArgumentError(fmt::format("line {}, column {}: {}", line_, count_, cause));
}

}  // namespace paceline
