// The job that a command line describes.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/spec/job_spec.h"
#include "proto/job.pb.h"

namespace paceline {

struct JobFlags {
  std::string file;
  std::vector<std::string> command;  // A trainer's program, with or without a file.
  std::vector<std::string> overrides;
  // As typed, so that the spec's own rules judge them.
  std::optional<std::string> workers;
  std::optional<std::string> servers;
};

absl::StatusOr<JobFile> LoadJobFile(const JobFlags& flags);
absl::StatusOr<pb::TrainingJob> LoadJob(const JobFlags& flags);

}  // namespace paceline
