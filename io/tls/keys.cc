#include "io/tls/keys.h"

#include "core/base/status_macros.h"
#include "io/posix/disk.h"

namespace paceline {

absl::StatusOr<TlsKeys> TlsKeys::Load(const TlsKeys& paths) {
  constexpr size_t kMaxPemBytes = 1 << 20;
  TlsKeys keys;
  for (std::string TlsKeys::*part : {&TlsKeys::certificate, &TlsKeys::key, &TlsKeys::authority}) {
    if ((paths.*part).empty()) continue;
    ASSIGN_OR_RETURN(keys.*part, ReadInput(paths.*part, kMaxPemBytes));
    if ((keys.*part).find("-----BEGIN ") == std::string::npos) {
      return absl::InvalidArgumentError(paths.*part + " is not a PEM file");
    }
  }
  return keys;
}

}  // namespace paceline
