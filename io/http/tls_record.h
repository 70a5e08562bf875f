#pragma once

namespace paceline {

// The first byte of every TLS connection, and of none of HTTP, gRPC or Paceline's frames.
inline constexpr char kTlsHandshakeRecord = 0x16;

}  // namespace paceline
