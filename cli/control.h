// The commands that talk to a running job's coordinator.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/base/types.h"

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

struct Recording {
  uint64_t from = 0;
  uint64_t to = 0;
  std::vector<std::string> processes;  // Such as "ps-0": those that were in the job. No trainers.
};

// Has the job trace its next steps. Returns once they are committed, or the job has ended.
absl::StatusOr<Recording> RecordSteps(const JobAddress& job, uint32_t steps);

}  // namespace paceline
