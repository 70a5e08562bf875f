#include "cli/remote/download.h"

#include <fmt/core.h>
#include <unistd.h>

#include <filesystem>
#include <memory>

#include "cli/report.h"
#include "core/base/printable.h"
#include "core/base/status_macros.h"
#include "core/checkpoint/file_names.h"
#include "core/checkpoint/foreign_files.h"
#include "core/checkpoint/result_file.h"
#include "core/checkpoint/safetensors.h"
#include "core/checkpoint/sha256.h"
#include "io/posix/disk.h"
#include "io/posix/error.h"
#include "operator/kube/json.h"

namespace paceline {
namespace {

absl::StatusOr<std::string> DigestOfFile(Disk& disk, const std::string& path) {
  ASSIGN_OR_RETURN(const std::unique_ptr<File> file, disk.Open(path, FileSystem::Mode::kRead));
  return DigestOf(*file);
}

// A result or a report with no model is of a job that failed, and makes way for its successor's.
absl::Status CheckLosesNothing(Disk& disk, const std::string& out, const std::string& digest) {
  if (HoldsAJob(disk, out)) {
    return absl::FailedPreconditionError(out + " is a local job's directory. Give another --out");
  }
  if (digest.empty() || DigestOfFile(disk, out + "/" + kModelName).value_or("") != digest) {
    RETURN_IF_ERROR(CheckNamesAreFree(disk, out, {kModelName}));
  }
  if (!ReadResult(disk, out).ok()) RETURN_IF_ERROR(CheckNamesAreFree(disk, out, {kResultName}));
  if (IsReport(disk, out + "/" + kReportName)) return absl::OkStatus();
  return CheckNamesAreFree(disk, out, {kReportName});
}

absl::Status CopyResult(kube::Results& results, const std::string& name, uint64_t bytes,
                        const std::string& wanted_digest, File& file) {
  Sha256 digest;
  for (uint64_t offset = 0; offset < bytes;) {
    ASSIGN_OR_RETURN(const std::string piece, results.Read(name, offset));
    if (piece.empty()) return absl::DataLossError(name + " has changed meanwhile. Fetch it again");
    RETURN_IF_ERROR(file.Append(AsBytes(piece)));
    digest.Add(piece);
    offset += piece.size();
    if (bytes > kube::kResultPieceBytes && isatty(STDERR_FILENO) != 0) {
      fmt::print(stderr, "\r{} {}%{}", name, 100 * offset / bytes,
                 offset < bytes ? "" : "\r\033[K");
    }
  }
  if (wanted_digest.empty() || digest.Finish() == wanted_digest) return absl::OkStatus();
  return absl::DataLossError(fmt::format(
      "the stored {} is damaged: it lacks the result's SHA-256, {}", name, wanted_digest));
}

}  // namespace

absl::Status CheckCanDownloadTo(const std::string& out) {
  std::filesystem::path existing = std::filesystem::absolute(out);
  std::error_code ignored;
  while (!std::filesystem::exists(existing, ignored)) existing = existing.parent_path();
  if (access((existing / ".").c_str(), W_OK) != 0) return SystemError("write to", out);
  Disk disk;
  return CheckLosesNothing(disk, out, "");
}

absl::Status Download(kube::Results& results, const std::string& out) {
  ASSIGN_OR_RETURN(const kube::Results::Sizes sizes, results.List());
  std::string digest;
  if (sizes.contains(kResultName)) {
    ASSIGN_OR_RETURN(const std::string result, results.Read(kResultName, 0));
    digest = kube::TextAt(kube::ParseJson(result), "weightsDigest");
  }
  Disk disk;
  RETURN_IF_ERROR(CheckLosesNothing(disk, out, digest));
  RETURN_IF_ERROR(disk.MakeDirectory(out));
  for (const std::string name : kube::kResultNames) {
    if (!sizes.contains(name)) continue;
    const std::string path = std::filesystem::path(out) / name;
    RETURN_IF_ERROR(ReplaceFile(disk, path, [&](File& file) {
      return CopyResult(results, name, sizes.at(name), name == kModelName ? digest : "", file);
    }));
    fmt::print("{}\n", Printable(path));
  }
  if (!sizes.contains(kModelName)) fmt::print(stderr, "The job has no model yet.\n");
  return absl::OkStatus();
}

}  // namespace paceline
