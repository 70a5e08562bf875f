#include "trainer/builtin/csv_ids.h"

#include <fmt/core.h>
#include <xxhash.h>

#include <optional>

#include "core/base/utf8.h"
#include "core/spec/text.h"
#include "trainer/builtin/csv_cells.h"

namespace paceline {
namespace {

int64_t IdOfText(std::string_view text) {
  return static_cast<int64_t>(XXH3_64bits(text.data(), text.size()));
}

}  // namespace

IdColumn::IdColumn(const CsvColumns& columns, size_t embedding, const CsvHeader& header)
    : header_(header),
      embedding_(embedding),
      all_text_(columns.categorical[embedding].text),
      decimal_comma_(columns.decimal_comma),
      first_version_(columns.reader_version == 1) {}

absl::Status IdColumn::Add(const CsvRows::Cell& cell) {
  if (all_text_) return AddText(cell);
  if (const std::optional<int64_t> id = AsWholeNumber(cell.text, decimal_comma_)) {
    ids_.push_back(*id);
    return absl::OkStatus();
  }
  const std::optional<ScientificNumber> number = AsScientificNumber(cell.text, decimal_comma_);
  if (first_version_ || !number || (number->code_like && number->rounded)) return AddText(cell);
  if (number->rounded) {
    return Error(cell, fmt::format("{} may have lost digits; save the ids with all of theirs",
                                   spec::Quote(cell.text)));
  }
  if (number->code_like) code_like_.emplace_back(ids_.size(), IdOfText(cell.text));
  ids_.push_back(number->value);
  return absl::OkStatus();
}

absl::Status IdColumn::AddText(const CsvRows::Cell& cell) {
  // In another encoding, the same category would silently get another id.
  if (!IsUtf8(cell.text)) {
    return header_.ErrorIn(
        cell, embedding_,
        fmt::format("{} is not UTF-8; save the file as UTF-8", spec::Quote(cell.text)));
  }
  if (texts_++ == 0) first_text_ = cell;
  ids_.push_back(first_version_ ? IdOfText(cell.text) : IdOfText(Composed(cell.text)));
  return absl::OkStatus();
}

absl::StatusOr<std::vector<int64_t>> IdColumn::Finish() && {
  if (texts_ == 0) return std::move(ids_);
  if (2 * (texts_ + code_like_.size()) < ids_.size()) {
    return Error(first_text_, fmt::format("expected a whole number, as in most rows, found {}",
                                          spec::Quote(first_text_.text)));
  }
  for (const auto& [place, hash] : code_like_) ids_[place] = hash;
  return std::move(ids_);
}

absl::Status IdColumn::Error(const CsvRows::Cell& cell, std::string_view cause) const {
  return header_.ErrorIn(
      cell, embedding_,
      fmt::format("{}; if it is a category, set spec.model.recommender.embeddings[{}].text to true",
                  cause, embedding_));
}

}  // namespace paceline
