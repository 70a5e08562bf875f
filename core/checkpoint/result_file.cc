#include "core/checkpoint/result_file.h"

#include <fmt/core.h>

#include "core/spec/json.h"

namespace paceline {
namespace {

constexpr size_t kMaxResultBytes = 1 << 20;

}  // namespace

absl::Status WriteResult(FileSystem& files, const std::string& root, const pb::Result& result) {
  return ReplaceFile(files, ResultPath(root), ToJson(result, 2) + "\n");
}

absl::StatusOr<pb::Result> ReadResult(FileSystem& files, const std::string& root) {
  const auto damaged = [&](std::string_view why) {
    return absl::DataLossError(fmt::format("{} is damaged: {}", ResultPath(root), why));
  };
  const absl::StatusOr<std::string> text = ReadFile(files, ResultPath(root), kMaxResultBytes);
  if (absl::IsInvalidArgument(text.status())) return absl::DataLossError(text.status().message());
  if (!text.ok()) return text.status();
  pb::Result result;
  absl::Status read = FromJson(*text, {"state"}, result);
  if (read.ok() && result.state() == "Succeeded") {
    result.Clear();
    read = FromJson(*text, {"step", "weightsDigest"}, result);  // A success needs these too.
  } else if (read.ok() && result.state() != "Failed") {
    return damaged("its `state` is neither Succeeded nor Failed");
  }
  if (!read.ok()) return damaged(std::string(read.message()));
  return result;
}

}  // namespace paceline
