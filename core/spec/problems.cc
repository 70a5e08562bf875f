#include "core/spec/problems.h"

#include <iterator>

#include "fmt/core.h"

namespace paceline::spec {
namespace {

constexpr size_t kMaxListed = 100;

std::string_view Parent(std::string_view path) {
  const size_t end = path.find_last_of(".[");
  return path.substr(0, end == std::string_view::npos ? 0 : end);
}

}  // namespace

void Problems::Add(Origin origin, std::string_view path, std::string_view message) {
  ++count_;
  listed_.emplace(origin, fmt::format("{}{}{}", path, path.empty() ? "" : ": ", message));
  if (listed_.size() > kMaxListed) listed_.erase(std::prev(listed_.end()));
}

void Problems::Add(std::string_view path, std::string_view message) {
  std::string_view given = path;
  while (!given.empty() && !IsGiven(given)) given = Parent(given);
  Add(IsGiven(given) ? given_.find(given)->second : Origin{}, path, message);
}

bool Problems::IsKnown(std::string_view path) const {
  for (; !path.empty(); path = Parent(path)) {
    if (unreadable_.contains(path)) return false;
  }
  return true;
}

absl::Status Problems::ToStatus() const {
  if (count_ == 0) return absl::OkStatus();
  std::string text;
  for (const auto& [origin, problem] : listed_) {
    if (!text.empty()) text += '\n';
    text += sources_[origin.source];
    if (origin.source == 0) text += fmt::format(":{}", origin.line);
    text += ": " + problem;
  }
  if (count_ > listed_.size()) {
    text += fmt::format("\n{}: and {} more problems", sources_[0], count_ - listed_.size());
  }
  return absl::InvalidArgumentError(text);
}

}  // namespace paceline::spec
