#include "core/spec/suggest.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "absl/strings/ascii.h"
#include "fmt/core.h"

namespace paceline::spec {
namespace {

// Makes batch_size, batch-size and BatchSize equal.
std::string Fold(std::string_view name) {
  std::string folded;
  for (const char c : name) {
    if (absl::ascii_isalnum(c)) folded += absl::ascii_tolower(c);
  }
  return folded;
}

// Counts insertions, deletions, substitutions and swaps of neighbours.
size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> older(b.size() + 1), previous(b.size() + 1), row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (size_t i = 1; i <= a.size(); ++i) {
    older.swap(previous);
    previous.swap(row);
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t substitution = previous[j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1);
      row[j] = std::min({previous[j] + 1, row[j - 1] + 1, substitution});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        row[j] = std::min(row[j], older[j - 2] + 1);
      }
    }
  }
  return row.back();
}

const FieldDescriptor* NearestField(const Descriptor& message, std::string_view name) {
  const std::string folded = Fold(name);
  const FieldDescriptor* nearest = nullptr;
  size_t limit = std::max<size_t>(1, folded.size() / 3) + 1;
  for (const FieldDescriptor* field : FieldsOf(message)) {
    const std::string candidate = Fold(field->json_name());
    // The lengths alone rule most candidates out, and every one for a very long name.
    if (folded.size() >= candidate.size() + limit) continue;
    if (candidate.size() >= folded.size() + limit) continue;
    if (const size_t distance = EditDistance(folded, candidate); distance < limit) {
      nearest = field;
      limit = distance;
    }
  }
  return nearest;
}

// The fields of `message` that have a field of this name themselves.
std::vector<const FieldDescriptor*> OwnersOf(const Descriptor& message, std::string_view name) {
  std::vector<const FieldDescriptor*> owners = FieldsOf(message);
  std::erase_if(owners, [&](const FieldDescriptor* field) {
    return field->message_type() == nullptr || field->is_map() ||
           FindField(*field->message_type(), name) == nullptr;
  });
  return owners;
}

}  // namespace

Suggestion SuggestField(const Descriptor& message, std::string_view name) {
  if (const size_t colon = name.find(':'); colon != std::string_view::npos) {
    return {FindField(message, name.substr(0, colon)), "put a space after the colon"};
  }
  if (const auto owners = OwnersOf(message, name); !owners.empty()) {
    return {nullptr, "it belongs under " + ListChoices(owners)};
  }
  if (const FieldDescriptor* nearest = NearestField(message, name)) {
    return {nearest, fmt::format("did you mean {}?", nearest->json_name())};
  }
  return {nullptr, "expected " + ListChoices(FieldsOf(message))};
}

}  // namespace paceline::spec
