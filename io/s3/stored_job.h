// The files of a job with a `storage.url`.
//
// The bucket has all of them, and alone counts. The job's local directory has a copy of all but the
// checkpoints, for people and for the live page, and the file `storage`, which holds the URL.
#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "core/checkpoint/file_system.h"
#include "io/posix/fenced_directory.h"
#include "proto/job.pb.h"

namespace paceline {

// The URL that has the files of the job in `directory`, or else `directory` without a last slash.
std::string HomeOf(const std::string& directory);

// Fails with FailedPrecondition if `root` has the files of a job that is stored otherwise than
// `spec` says, or if a new job would overwrite something in the bucket. Changes nothing.
absl::Status CheckStorage(const std::string& root, const pb::JobSpec& spec);

// Takes the job's files in the bucket, as s3::Lease does, and makes those in `root` equal to them.
// Paths under `root` then lead to both. The result must not outlive `local`.
absl::StatusOr<std::unique_ptr<FileSystem>> TakeStoredJob(FileSystem& local,
                                                          const std::string& root,
                                                          const pb::JobSpec& spec,
                                                          FencedDirectory::Tenure tenure);

// Deletes all of a job's objects, and nothing else under that prefix. Fails with NotFound if there
// is no job, and with AlreadyExists while a coordinator uses them.
// If an `owner` is given, the last coordinator must have been that one's.
absl::Status DeleteStoredJob(const std::string& url, const std::string& owner = "");

}  // namespace paceline
