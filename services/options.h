// How each role is started: its command line, as data.
#pragma once

#include <cstdint>
#include <string>

namespace paceline {

struct HostOptions {
  std::string host = "127.0.0.1";
  std::string advertise;  // How others reach it. By default `host`, or for a wildcard the hostname.
  uint16_t grpc_port = 0;
  uint16_t http_port = 0;
  uint16_t tcp_port = 0;
  std::string token_file;
  std::string tls_certificate_file;
  std::string tls_key_file;
  std::string tls_authority_file;

  // From `paceline run`: a socket for pb::Pulse messages, and that it holds the ports for us.
  int pulse_fd = -1;
  bool reuse_ports = false;
};

struct MemberOptions : HostOptions {
  std::string coordinator;
  uint32_t index = 0;
};

}  // namespace paceline
