// The patterns of .gitignore files, with git's meaning. It needs neither git nor a repository.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace paceline::kube {

// Paths are given as their segments, all from the same root.
class IgnoreRules {
 public:
  // Adds a file that is in `folder`. Later files win, so add a folder's before its subfolders'.
  void Add(std::string_view text, std::span<const std::string> folder);

  // Says nothing of the path's parents: do not look into a folder that is ignored.
  [[nodiscard]] bool Ignores(std::span<const std::string> path, bool is_folder) const;

 private:
  struct Rule {
    std::vector<std::string> folder;
    std::vector<std::string> segments;  // Each is a glob, or "**" for any number of segments.
    bool negated = false;
    bool only_folders = false;
  };

  std::vector<Rule> rules_;
};

}  // namespace paceline::kube
