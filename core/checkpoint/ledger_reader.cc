#include "core/checkpoint/ledger_reader.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "core/base/status_macros.h"
#include "core/spec/json.h"

namespace paceline {
namespace {

constexpr uint64_t kLineWindowBytes = 256 << 10;

absl::Status TooLong() {
  return absl::DataLossError(fmt::format("it is longer than {} bytes", LineReader::kMaxLineBytes));
}

}  // namespace

absl::StatusOr<std::optional<std::string_view>> LineReader::Next() {
  size_t end = window_.find('\n', used_);
  while (end == std::string::npos) {
    window_.erase(0, std::exchange(used_, 0));
    if (window_.size() > kMaxLineBytes) return TooLong();
    const uint64_t from = offset_ + window_.size();
    if (from >= file_.size()) return std::nullopt;
    ASSIGN_OR_RETURN(const std::string more,
                     ReadText(file_, from, std::min(kLineWindowBytes, file_.size() - from)));
    window_ += more;
    end = window_.find('\n', window_.size() - more.size());
  }
  if (end - used_ > kMaxLineBytes) return TooLong();
  const std::string_view line = std::string_view(window_).substr(used_, end - used_);
  offset_ += line.size() + 1;
  used_ = end + 1;
  return line;
}

absl::StatusOr<pb::StepRecord> ParseStepRecord(std::string_view line) {
  pb::StepRecord record;
  RETURN_IF_ERROR(FromJson(
      line,
      {"step", "time", "loss", "contributions", "microBatch", "trainer", "weightsStep", "steps"},
      record));
  return record;
}

absl::StatusOr<pb::Event> ParseEvent(std::string_view line) {
  pb::Event event;
  RETURN_IF_ERROR(FromJson(line, {"time", "step", "kind"}, event));
  return event;
}

}  // namespace paceline
