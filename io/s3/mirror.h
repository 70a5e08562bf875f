// Joins a job's files in a bucket to their copies in a local directory.
#pragma once

#include <memory>
#include <string>

#include "core/checkpoint/file_names.h"
#include "core/checkpoint/file_system.h"
#include "io/s3/bucket_directory.h"

namespace paceline::s3 {

// Of a path within the job's directory.
inline bool HasLocalCopy(const std::string& path) { return !path.starts_with(kCheckpointsName); }

// Under `root` it changes both, and reads the local copy where there is one. Elsewhere it is
// `local`, which it must not outlive. The model and the result are also published as objects of
// those names, for other programs to read. Any thread may call it.
std::unique_ptr<FileSystem> Mirror(FileSystem& local, std::string root,
                                   std::unique_ptr<BucketDirectory> stored);

}  // namespace paceline::s3
