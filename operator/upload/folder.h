// Chooses the files of a folder that are uploaded.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>

#include "absl/status/statusor.h"

namespace paceline::kube {

struct FolderEntry {
  enum class Kind { kFile, kFolder, kLink };

  Kind kind = Kind::kFile;
  std::filesystem::path source;
  uint64_t bytes = 0;
  bool executable = false;
  std::string link_target;
};

// By their paths within the folder.
using FolderEntries = std::map<std::string, FolderEntry>;

// Leaves out .git, the folder `skipped`, sockets and the like, and what git would ignore by the
// .gitignore files within the folder and above it in its repository. No link is followed.
absl::StatusOr<FolderEntries> ListFolder(const std::filesystem::path& folder,
                                         const std::filesystem::path& skipped = {});

}  // namespace paceline::kube
