// Collects everything that is wrong with a job, so that one error can list it all.
//
// One mistake makes one line: a field that could not be read is remembered as such, and rules that
// would have to know its value stay silent.
#pragma once

#include <compare>
#include <cstddef>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"

namespace paceline::spec {

// Where a value was written.
struct Origin {
  int source = 0;  // 0 is the file, and n the n-th override.
  int line = 1;

  auto operator<=>(const Origin&) const = default;
};

// Paths are spelt as in messages: `spec.model.mlp.hidden[0]`. The whole job's is empty.
class Problems {
 public:
  // `sources` names the file, then each override.
  explicit Problems(std::vector<std::string> sources) : sources_(std::move(sources)) {}

  void Add(Origin origin, std::string_view path, std::string_view message);
  // Places the problem at the field or, if that was left out, at its nearest parent.
  void Add(std::string_view path, std::string_view message);

  void MarkGiven(const std::string& path, Origin origin) { given_[path] = origin; }
  bool IsGiven(std::string_view path) const { return given_.contains(path); }

  void MarkUnreadable(const std::string& path) { unreadable_.insert(path); }
  // False if the field or one of its parents is unreadable.
  bool IsKnown(std::string_view path) const;
  // Whether the field is neither given nor meant by a misspelt name.
  bool IsLeftOut(std::string_view path) const { return !IsGiven(path) && IsKnown(path); }

  // OK, or the problems in the order of their origins, one a line.
  absl::Status ToStatus() const;

 private:
  std::vector<std::string> sources_;
  std::multimap<Origin, std::string> listed_;
  size_t count_ = 0;
  std::map<std::string, Origin, std::less<>> given_;
  std::set<std::string, std::less<>> unreadable_;
};

}  // namespace paceline::spec
