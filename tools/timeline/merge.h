// Merges a job's traces into one timeline, with a process for each role on each host. It holds one
// trace in memory at a time.
#pragma once

#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "core/checkpoint/file_system.h"
#include "tools/timeline/summary.h"
#include "tools/timeline/trace.h"

namespace paceline::timeline {

// A trace that cannot be read is left out, and named in the summary. Fails, and leaves `output` as
// it was, if none can be read.
absl::StatusOr<Summary> Merge(FileSystem& files, std::span<const TraceFile> traces,
                              const std::string& output);

}  // namespace paceline::timeline
