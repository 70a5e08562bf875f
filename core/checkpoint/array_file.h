// One array of a checkpoint as a file of its own, whichever files its floats are in.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "core/base/types.h"
#include "core/checkpoint/file_system.h"
#include "core/model/contents.h"

namespace paceline {

// Where some floats of an array are stored.
struct StoredRun {
  Range floats;
  std::shared_ptr<File> file;
  uint64_t offset = 0;  // In bytes.
};

// Each float is at its place in the array, and those that no run has are 0. `path` is for messages.
std::shared_ptr<File> Spliced(std::string path, std::vector<StoredRun> runs);

// The records of all runs in the order of their keys, which each run must be in. A read that goes
// back starts the merge again.
std::shared_ptr<File> Merged(std::string path, const Section& section, std::vector<StoredRun> runs);

}  // namespace paceline
