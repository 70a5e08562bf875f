// What a job's directory says about its run, read so that it fits together even if the job goes on.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/checkpoint/file_system.h"
#include "core/model/agenda.h"
#include "proto/storage.pb.h"

namespace paceline {

struct RunFiles {
  // Fails with NotFound if `root` is no job's directory, and with DataLoss if one of these files is
  // missing or damaged. What passes is safe to make an Agenda of, once the job has begun.
  static absl::StatusOr<RunFiles> Read(FileSystem& files, const std::string& root);

  [[nodiscard]] bool begun() const { return !checkpoints.empty(); }
  [[nodiscard]] bool succeeded() const { return result && result->state() == "Succeeded"; }
  [[nodiscard]] const pb::JobSpec& spec() const { return state.job().spec(); }
  [[nodiscard]] const pb::Declaration& declaration() const { return newest.declaration(); }
  [[nodiscard]] const Stages& stages() const { return state.stages(); }

  std::string root;
  std::optional<pb::Result> result;
  std::vector<Step> checkpoints;  // Newest first.
  pb::Manifest newest;
  std::unique_ptr<File> ledger;
  pb::JobState state;
  std::vector<Loop> loops;  // In local steps.
};

// DataLoss, as "<path> is damaged: <why>".
absl::Status DamagedFile(std::string_view path, std::string_view why);

// Turns a file's absence, or its being past all limits, into DataLoss.
absl::Status AsFault(const absl::Status& status);

}  // namespace paceline
