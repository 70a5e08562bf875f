// Where an upload is kept: in Secrets that belong to its job, each with one piece of the archive.
// So it is there before any pod is, and for every replacement, whatever holds the job's files.
#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <string>

#include "absl/status/status.h"

namespace paceline::kube {

inline constexpr uint64_t kUploadPieceBytes = 1 << 20;  // The most that a Secret holds.
// Uploads take room in the cluster's etcd, which commonly has 2 GiB for everything.
inline constexpr uint64_t kMaxUploadBytes = 32 << 20;
inline constexpr uint64_t kMaxUnpackedBytes = 512 << 20;

inline constexpr const char* kUploadPieceKey = "piece";
// On a job that has all its pieces. The value is its uid, so a copy of the job has no upload.
inline constexpr const char* kUploadedAnnotation = "paceline.dev/uploaded";

inline absl::Status CheckUploadSize(uint64_t bytes) {
  if (bytes <= kMaxUploadBytes) return absl::OkStatus();
  return absl::InvalidArgumentError(fmt::format(
      "spec.workers.upload.bytes: an upload may have at most {}, not {}", kMaxUploadBytes, bytes));
}

inline uint64_t CountPieces(uint64_t bytes) {
  return (bytes + kUploadPieceBytes - 1) / kUploadPieceBytes;
}

inline std::string PieceName(const std::string& job, const std::string& job_uid, uint64_t index) {
  return fmt::format("{}-upload-{:.8}-{}", job, job_uid, index);
}

}  // namespace paceline::kube
