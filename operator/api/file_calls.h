// The routes of the job API that move a job's files: its upload in, and its results out.
#pragma once

#include "operator/api/job_calls.h"

namespace paceline::kube {

absl::StatusOr<Json> PutUploadPiece(const JobCall& call);

// These also serve a job that has been deleted: the last of that name that left a claim.
absl::StatusOr<Json> ListResults(const JobCall& call);
absl::StatusOr<Json> ReadResultPiece(const JobCall& call);
// Deletes the job too.
absl::StatusOr<Json> DeleteFiles(const JobCall& call);

}  // namespace paceline::kube
