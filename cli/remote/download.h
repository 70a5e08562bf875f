// Copies a job's results into a folder, and replaces nothing there that could not be had again.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "operator/pod/results.h"

namespace paceline {

// For before a job is submitted: fails if its results could not be put there.
absl::Status CheckCanDownloadTo(const std::string& out);

// Each file appears whole or not at all, and the model only if it has the result's digest. Prints
// their paths.
absl::Status Download(kube::Results& results, const std::string& out);

}  // namespace paceline
