#include "operator/pod/install.h"

#include <fmt/core.h>

#include <filesystem>
#include <fstream>

#include "core/base/status_macros.h"
#include "core/checkpoint/sha256.h"
#include "core/spec/limits.h"
#include "io/posix/disk.h"
#include "operator/upload/archive.h"
#include "operator/upload/pieces.h"

namespace paceline::kube {
namespace {

absl::Status UnpackUpload(const InstallOptions& options) {
  std::string archive;
  for (uint64_t i = 0; i < CountPieces(kMaxUploadBytes); ++i) {
    const std::string path = fmt::format("{}/{}", options.pieces, i);
    if (!std::filesystem::exists(path)) break;
    ASSIGN_OR_RETURN(const std::string piece, ReadInput(path, kUploadPieceBytes));
    archive += piece;
  }
  if (const std::string found = Sha256().Add(archive).Finish(); found != options.sha256) {
    return absl::InvalidArgumentError(fmt::format(
        "the upload has the SHA-256 {}, and the job says {}. Delete the job, and submit it again",
        found, options.sha256));
  }
  const std::string path = options.root + "/upload.tar.gz";
  const std::string folder = options.root + kWorkFolder;
  Disk disk;
  RETURN_IF_ERROR(disk.Publish(path, archive, 0600));
  RETURN_IF_ERROR(disk.Remove(folder));
  RETURN_IF_ERROR(disk.MakeDirectory(folder));
  if (const absl::Status unpacked = UnpackArchive(path, folder); !unpacked.ok()) {
    return absl::InvalidArgumentError("cannot unpack the upload: " +
                                      std::string(unpacked.message()));
  }
  return disk.Remove(path);
}

}  // namespace

absl::Status Install(const InstallOptions& options) {
  if (!options.sha256.empty()) RETURN_IF_ERROR(UnpackUpload(options));
  using Copy = std::filesystem::copy_options;
  const std::string runtime = options.root + kRuntimeFolder;
  // A pod's init containers run again if its sandbox is made anew.
  std::filesystem::remove_all(runtime);
  std::filesystem::copy(options.tree, runtime, Copy::recursive | Copy::copy_symlinks);
  ASSIGN_OR_RETURN(const std::string glibc, ReadInput(options.tree + "/glibc", kMaxSpecBytes));
  if (!options.report.empty()) std::ofstream(options.report) << glibc;
  return absl::OkStatus();
}

}  // namespace paceline::kube
