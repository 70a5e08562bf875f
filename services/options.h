// How each role is started: its command line, as data.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "proto/job.pb.h"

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

  // The job's, if the process has the job's file.
  std::optional<pb::Encryption> encryption;

  // Turned off only to measure what measuring costs.
  bool metrics = true;

  // From `paceline run`: a socket for pb::Pulse messages, and that it holds the ports for us.
  int pulse_fd = -1;
  bool reuse_ports = false;
  // From the operator: a second token, good only for reading the status over gRPC, and the metrics.
  // Those then need one or the other.
  std::string status_token;
  // From the operator: higher than that of any process that had this place before.
  uint64_t epoch = 0;
};

struct CoordinatorOptions {
  std::string out;
  // From the operator: see FencedDirectory::Tenure.
  std::string owner;
  // For another coordinator to let go of `out`. One that has just been killed needs a moment.
  double lock_wait_seconds = 3;
  // From the operator: a file for the last status, which the kubelet keeps after the exit.
  std::string exit_report_file;
};

struct MemberOptions : HostOptions {
  std::string coordinator;
  uint32_t index = 0;
};

struct WorkerOptions {
  // Trainers write to trainer-<index>.log there, or if it is empty, where the worker does.
  std::string log_directory;
  // Its first trainer's place among the visible GPUs, where several workers share a machine.
  uint32_t first_gpu = 0;
};

}  // namespace paceline
