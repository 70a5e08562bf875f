// Finds where two runs part: see docs/auditing.md. It only reads, and either job may be running.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/base/types.h"
#include "core/checkpoint/file_system.h"
#include "proto/model.pb.h"
#include "tools/audit/tensor_diff.h"

namespace paceline {

struct RunDifference {
  struct Field {
    std::string path;
    // As JSON.
    std::string first;
    std::string second;
  };
  struct Parting {
    pb::StepRecord first;
    pb::StepRecord second;
  };

  // Causes alone make no difference.
  [[nodiscard]] bool same() const {
    return !parting && first_steps == second_steps && (!weights || weights->differing.empty());
  }

  uint64_t first_steps = 0;
  uint64_t second_steps = 0;
  std::optional<Parting> parting;  // The first step whose loss or gradient norm differs.

  // Possible causes: the fields of the specs that bear on the bits, the first difference in what
  // the trainers declared and in their stages, and whether a run's order of pushes is up to chance.
  std::vector<Field> fields;
  std::vector<std::string> programs;
  bool asynchronous = false;

  // Of the models or else of the newest checkpoint that both have, if there is one.
  std::optional<WeightsDifference> weights;
  std::optional<Step> checkpoint;
};

// Every error names a directory or a file that cannot be compared.
absl::StatusOr<RunDifference> CompareRuns(FileSystem& files, const std::string& first,
                                          const std::string& second);

}  // namespace paceline
