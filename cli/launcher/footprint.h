// The files that any run of a job writes beside the job's own: its spec, secret, list of processes
// and logs. A run that only looks at a finished job puts them back as it found them.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "io/posix/locked_directory.h"

namespace paceline {

class Footprint {
 public:
  // Notes the files as they are now.
  explicit Footprint(LockedDirectory& out);

  // Needs the run's processes to have ended. Does what it can.
  void Erase() const;

 private:
  struct File {
    std::optional<std::string> text;  // None if there was no such file.
    mode_t permissions = 0;
  };

  LockedDirectory& out_;
  std::filesystem::path logs_;
  std::map<std::string, File> files_;
  std::optional<std::map<std::filesystem::path, uintmax_t>> log_bytes_;  // None without a folder.
};

}  // namespace paceline
