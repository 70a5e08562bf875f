// What a worker can tell about a user's program without running it, and from a start that failed.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "proto/job.pb.h"

namespace paceline {

// The paths at which a trainer may find its program, to checksum it. None for a built-in model.
std::vector<std::string> ProgramFiles(const pb::Workers& workers);

// Whether the text ends with a Python error that no other start would get past.
bool EndsWithImportError(std::string_view output);

}  // namespace paceline
