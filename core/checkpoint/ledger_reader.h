// Reads steps.jsonl and events.jsonl, which may be damaged, or growing under the reader.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/checkpoint/file_system.h"
#include "proto/insight.pb.h"
#include "proto/model.pb.h"

namespace paceline {

// Gives a file's whole lines, in memory that does not grow with the file.
class LineReader {
 public:
  static constexpr size_t kMaxLineBytes = 1 << 20;

  // From `offset`, which is where a line starts.
  explicit LineReader(File& file, uint64_t offset = 0) : file_(file), offset_(offset) {}

  // The next line without its end, good until the next call; or nothing if no whole one is left.
  // DataLoss for one that is too long.
  absl::StatusOr<std::optional<std::string_view>> Next();
  // Where the next line starts. At the end, what lies beyond this is a torn line.
  [[nodiscard]] uint64_t offset() const { return offset_; }

 private:
  File& file_;
  uint64_t offset_;
  std::string window_;
  size_t used_ = 0;  // Of the window, by the lines before `offset_`.
};

// Each fails with DataLoss that says what is wrong. A null number is NaN, and unknown fields are
// passed over.
absl::StatusOr<pb::StepRecord> ParseStepRecord(std::string_view line);
absl::StatusOr<pb::Event> ParseEvent(std::string_view line);

}  // namespace paceline
