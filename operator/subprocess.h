// Runs another program to its end, with no shell in between.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "io/posix/environment.h"

namespace paceline::kube {

struct Subprocess {
  std::vector<std::string> command;  // Its program is looked for on the PATH.
  EnvironmentChanges environment;
  bool reads_our_input = false;
};

// Returns what it wrote to its standard output. Its standard error is ours. The error is NotFound
// if there is no such program, and FailedPrecondition if it did not exit with 0.
absl::StatusOr<std::string> RunToItsEnd(const Subprocess& subprocess);

}  // namespace paceline::kube
