// The commands that talk to a running job's coordinator.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "core/types.h"

namespace paceline {

// Either the directory of a `paceline run`, or an address with a token.
struct JobAddress {
  std::string directory;
  std::string coordinator;
  std::string token_file;
  std::string tls_authority_file;
};

absl::StatusOr<ExitStatus> PrintStatus(const JobAddress& job);
// Returns once the checkpoint is durable.
absl::StatusOr<ExitStatus> TakeCheckpoint(const JobAddress& job);
absl::StatusOr<ExitStatus> StopJob(const JobAddress& job);
absl::StatusOr<ExitStatus> ScaleJob(const JobAddress& job, uint32_t workers);

}  // namespace paceline
