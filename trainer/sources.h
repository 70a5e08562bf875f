// Checksums of the files that decide what a trainer computes.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace paceline::trainer {

struct Source {
  std::string name;
  uint64_t checksum = 0;
  bool fixed = false;
};

class SourceList {
 public:
  // A file counts once, under its first name. Throws if it cannot be read.
  void Add(const std::string& name, const std::string& path, bool fixed);
  // For a path from the job's command, which may be no file at all.
  void AddProgram(const std::string& path);

  [[nodiscard]] std::span<const Source> all() const { return sources_; }

 private:
  std::vector<Source> sources_;
  std::set<std::pair<dev_t, ino_t>> files_;
};

}  // namespace paceline::trainer
