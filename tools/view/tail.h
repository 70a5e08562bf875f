// Follows a file of lines that its writer may cut back and write anew at any moment.
//
// A file's size cannot show that, since it may have grown back. But every line of ours holds its
// time, so a line that is still in its place vouches for all before it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "core/checkpoint/file_system.h"

namespace paceline {

// A line that was read. The default one stands before the first.
struct LineMark {
  uint64_t begin = 0;
  uint64_t end = 0;
  size_t hash = 0;
  uint64_t lines = 0;    // Up to here,
  uint64_t damaged = 0;  // and how many of them were.

  // Whether the file still has this line in its place.
  [[nodiscard]] bool StandsIn(File& file) const;
};

class Tail {
 public:
  // An error counts the line as damaged, and the reading goes on.
  using Consumer = std::function<absl::Status(std::string_view line)>;

  // Consumes about a megabyte of new lines, which were all in the file at one moment. Returns
  // whether to call again at once.
  bool Advance(File& file, const Consumer& consume);
  // Forgets the lines after `mark`.
  void Rewind(const LineMark& mark) { mark_ = mark; }

  [[nodiscard]] const LineMark& mark() const { return mark_; }
  // A sentence that names the first damage, or nothing.
  [[nodiscard]] std::string Damage(const std::string& path) const;

 private:
  LineMark mark_;
  std::string first_damage_;
  absl::Status obstacle_;  // Why the line after the mark cannot be read.
};

}  // namespace paceline
