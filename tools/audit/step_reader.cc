#include "tools/audit/step_reader.h"

#include <fmt/core.h>

#include <string>
#include <utility>

namespace paceline {

absl::StatusOr<std::optional<pb::StepRecord>> StepReader::Next() {
  const uint64_t due = steps_ + 1;
  const auto damaged = [&](const absl::Status& status) {
    if (!absl::IsDataLoss(status)) return status;
    return FaultAt(due, "the line is damaged: " + std::string(status.message()));
  };
  const absl::StatusOr<std::optional<std::string_view>> line = lines_.Next();
  if (!line.ok()) return damaged(line.status());
  if (!*line) return std::nullopt;
  absl::StatusOr<pb::StepRecord> record = ParseStepRecord(**line);
  if (!record.ok()) return damaged(record.status());
  if (record->step() != due) {
    const bool repeated = record->step() > 0 && record->step() < due;
    return FaultAt(due, fmt::format("step {} is {}: expected step {}, found step {}",
                                    repeated ? record->step() : due,
                                    repeated ? "repeated" : "missing", due, record->step()));
  }
  steps_ = due;
  return *std::move(record);
}

absl::Status StepReader::FaultAt(uint64_t line, std::string_view what) const {
  return absl::DataLossError(fmt::format("{}:{}: {}", ledger_.path(), line, what));
}

}  // namespace paceline
