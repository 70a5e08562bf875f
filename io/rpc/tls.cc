#include "io/rpc/tls.h"

#include "core/status_macros.h"
#include "io/posix/disk.h"

namespace paceline {

absl::StatusOr<Tls> Tls::Load(const Tls& paths) {
  constexpr size_t kMaxPemBytes = 1 << 20;
  Tls tls;
  for (std::string Tls::*part : {&Tls::certificate, &Tls::key, &Tls::authority}) {
    if ((paths.*part).empty()) continue;
    ASSIGN_OR_RETURN(tls.*part, ReadInput(paths.*part, kMaxPemBytes));
    if ((tls.*part).find("-----BEGIN ") == std::string::npos) {
      return absl::InvalidArgumentError(paths.*part + " is not a PEM file");
    }
  }
  return tls;
}

}  // namespace paceline
