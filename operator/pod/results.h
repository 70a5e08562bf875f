// What `paceline fetch` brings back of a job: its model, its result and its report.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "core/checkpoint/file_names.h"
#include "core/checkpoint/file_system.h"

namespace paceline::kube {

inline constexpr std::array kResultNames = {kResultName, kReportName, kModelName};
inline constexpr uint64_t kResultPieceBytes = 16 << 20;

class Results {
 public:
  using Sizes = std::map<std::string, uint64_t>;

  virtual ~Results() = default;

  // Of those that the job has. NotFound if there is no job.
  virtual absl::StatusOr<Sizes> List() = 0;
  // kResultPieceBytes from `offset` on, or all that is left.
  virtual absl::StatusOr<std::string> Read(const std::string& name, uint64_t offset) = 0;
};

// Those of the job whose directory is `root`. It makes the report, and writes nothing.
class StoredResults final : public Results {
 public:
  StoredResults(FileSystem& files, std::string root) : files_(files), root_(std::move(root)) {}

  absl::StatusOr<Sizes> List() override;
  absl::StatusOr<std::string> Read(const std::string& name, uint64_t offset) override;

 private:
  FileSystem& files_;
  std::string root_;
  std::string report_;  // As of the last List().
};

}  // namespace paceline::kube
