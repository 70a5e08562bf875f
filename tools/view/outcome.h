// What a job has come to, by its files alone, for when no coordinator is there to ask.
#pragma once

#include <string>

#include "core/checkpoint/file_system.h"
#include "tools/view/run_view.h"
#include "tools/view/view_json.h"

namespace paceline {

// Reads `view` to its end too. A job that is running, or was killed, has the state Unfinished.
Present ReadToTheEnd(FileSystem& files, const std::string& directory, RunView& view);

}  // namespace paceline
