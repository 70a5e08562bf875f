#include "core/checkpoint/foreign_files.h"

#include <fmt/format.h>

#include <vector>

#include "core/checkpoint/job_directory.h"

namespace paceline {
namespace {

bool HasContent(FileSystem& files, const std::string& path) {
  const auto file = files.Open(path, FileSystem::Mode::kRead);
  if (file.ok()) return (*file)->size() > 0;
  // A file that may not be read can still be replaced.
  if (!absl::IsNotFound(file.status())) return true;
  return !files.List(path).value_or(std::vector<std::string>()).empty();
}

}  // namespace

bool HoldsAJob(FileSystem& files, const std::string& root) {
  return FileStartsWith(files, JobStatePath(root), kJobStateFormat.name) ||
         !CheckpointStore(files, CheckpointsPath(root))
              .Steps()
              .value_or(std::vector<Step>())
              .empty();
}

absl::Status CheckNamesAreFree(FileSystem& files, const std::string& root,
                               std::initializer_list<std::string_view> names) {
  if (!files.List(root).ok()) return absl::OkStatus();  // Whoever writes there will say why not.
  std::vector<std::string_view> taken;
  for (const std::string_view name : names) {
    if (HasContent(files, fmt::format("{}/{}", root, name))) taken.push_back(name);
  }
  if (taken.empty()) return absl::OkStatus();
  return absl::FailedPreconditionError(
      fmt::format("{} already has {}, which this job would overwrite. Give another --out, or move "
                  "that away",
                  root, fmt::join(taken, ", ")));
}

absl::Status CheckNoForeignFiles(FileSystem& files, const std::string& root) {
  if (HoldsAJob(files, root)) return absl::OkStatus();
  const std::string checkpoints = kCheckpointsName;
  return CheckNamesAreFree(
      files, root,
      {kModelName, std::string(kModelName) + ".partial", kResultName,
       std::string(kResultName) + ".partial", kLedgerName, kEventsName, kJobStateName,
       kProfilesName, checkpoints + "/partial", checkpoints + "/trash"});
}

}  // namespace paceline
