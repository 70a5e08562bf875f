// The secret that a job's processes and users prove their right with, and other random names.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"

namespace paceline {

inline constexpr const char* kTokenVariable = "PACELINE_TOKEN";

class Token {
 public:
  explicit Token(std::string text) : text_(std::move(text)) {}
  static Token Generate();
  // From the file, or from the environment if `path` is empty.
  static absl::StatusOr<Token> Load(const std::string& path);

  // Whether it is long enough to derive keys from that others get to see.
  [[nodiscard]] absl::Status CheckIsLong() const;

  // These take the same time wherever the difference is.
  [[nodiscard]] bool Matches(std::string_view candidate) const;
  [[nodiscard]] bool Authorizes(std::string_view header) const;

  [[nodiscard]] const std::string& text() const { return text_; }
  // The value of an Authorization header.
  [[nodiscard]] std::string Header() const { return "Bearer " + text_; }

 private:
  std::string text_;
};

// Unpredictable, and not 0.
uint64_t RandomId();

}  // namespace paceline
