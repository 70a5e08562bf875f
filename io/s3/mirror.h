// Joins a job's files in a bucket to their copies in a local directory.
#pragma once

#include <memory>
#include <string>

#include "core/checkpoint/file_system.h"
#include "io/s3/bucket_directory.h"

namespace paceline::s3 {

// These are also objects of the same names, for other programs to read.
inline constexpr const char* kModelKey = "model.safetensors";
inline constexpr const char* kResultKey = "result.json";

// Of a path within the job's directory.
inline bool HasLocalCopy(const std::string& path) { return !path.starts_with("checkpoints"); }

// Under `root` it changes both, and reads the local copy where there is one. Elsewhere it is
// `local`, which it must not outlive. Any thread may call it.
std::unique_ptr<FileSystem> Mirror(FileSystem& local, std::string root,
                                   std::unique_ptr<BucketDirectory> stored);

}  // namespace paceline::s3
