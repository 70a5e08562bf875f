#include "io/token.h"

#include <fmt/core.h>
#include <openssl/crypto.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "core/base/status_macros.h"
#include "io/posix/disk.h"
#include "io/posix/error.h"

namespace paceline {
namespace {

constexpr size_t kMinLength = 16;
constexpr size_t kMinLengthOffLoopback = 32;  // 128 bits, in hexadecimal.
constexpr size_t kMaxLength = 512;
constexpr std::string_view kScheme = "Bearer ";

}  // namespace

Token Token::Generate() {
  return Token(fmt::format("{:016x}{:016x}{:016x}", RandomId(), RandomId(), RandomId()));
}

absl::StatusOr<Token> Token::Load(const std::string& path) {
  std::string text;
  if (!path.empty()) {
    ASSIGN_OR_RETURN(text, ReadInput(path, 2 * kMaxLength));
  } else if (const char* variable = std::getenv(kTokenVariable)) {
    text = variable;
  } else {
    return absl::InvalidArgumentError(fmt::format(
        "the job's token is missing: give --token-file or set {}. `openssl rand -hex 24` makes one",
        kTokenVariable));
  }
  absl::StripAsciiWhitespace(&text);
  if (text.size() < kMinLength || text.size() > kMaxLength ||
      !std::ranges::all_of(text, absl::ascii_isgraph)) {
    return absl::InvalidArgumentError(
        fmt::format("the token in {} must be {} to {} ASCII characters, without spaces",
                    path.empty() ? kTokenVariable : path, kMinLength, kMaxLength));
  }
  return Token(std::move(text));
}

absl::Status Token::CheckIsLong() const {
  if (text_.size() >= kMinLengthOffLoopback) return absl::OkStatus();
  return absl::InvalidArgumentError(
      fmt::format("the job's keys follow from its token, so off loopback that needs at least {} "
                  "random characters, not {}. `openssl rand -hex 24` makes one",
                  kMinLengthOffLoopback, text_.size()));
}

bool Token::Matches(std::string_view candidate) const {
  return candidate.size() == text_.size() &&
         CRYPTO_memcmp(candidate.data(), text_.data(), text_.size()) == 0;
}

bool Token::Authorizes(std::string_view header) const {
  return absl::StartsWithIgnoreCase({header.data(), header.size()},
                                    {kScheme.data(), kScheme.size()}) &&
         Matches(header.substr(kScheme.size()));
}

uint64_t RandomId() {
  uint64_t id = 0;
  while (id == 0) OrThrow(getentropy(&id, sizeof id), "getentropy");
  return id;
}

}  // namespace paceline
