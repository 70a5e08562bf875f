#include "io/tls/encryption.h"

#include <fmt/core.h>

#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "io/posix/socket.h"

namespace paceline {

std::string EncryptionWord(pb::Encryption setting) {
  return absl::AsciiStrToLower(absl::StripPrefix(pb::Encryption_Name(setting), "ENCRYPTION_"));
}

absl::StatusOr<std::optional<pb::Encryption>> EncryptionFromEnvironment() {
  const char* word = std::getenv(kEncryptionVariable);
  if (word == nullptr) return std::nullopt;
  for (const pb::Encryption each :
       {pb::ENCRYPTION_AUTO, pb::ENCRYPTION_ALWAYS, pb::ENCRYPTION_NONE}) {
    if (EncryptionWord(each) == word) return each;
  }
  return absl::InvalidArgumentError(
      fmt::format("{} must be auto, always or none", kEncryptionVariable));
}

const TlsKeys* Encryption::KeysToDial(std::string_view host) const {
  const std::optional<pb::Encryption> setting = setting_;
  const bool plain =
      setting == pb::ENCRYPTION_NONE || (setting == pb::ENCRYPTION_AUTO && IsLoopback(host));
  return plain ? nullptr : &keys_;
}

bool Encryption::AdmitsPlain(bool from_loopback) const {
  const std::optional<pb::Encryption> setting = setting_;
  return setting == pb::ENCRYPTION_NONE || (setting != pb::ENCRYPTION_ALWAYS && from_loopback);
}

std::string_view AdviceOnHandshake(const TlsKeys& keys) {
  return keys.server_name.empty()
             ? "Its certificate must come from --tls-ca, and name that address"
             : "It has another token than this process, or a certificate that needs --tls-ca";
}

}  // namespace paceline
