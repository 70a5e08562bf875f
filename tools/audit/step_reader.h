// Reads a ledger from its start, and holds it to steps 1, 2, 3 and so on.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/checkpoint/ledger_reader.h"

namespace paceline {

class StepReader {
 public:
  explicit StepReader(File& ledger) : ledger_(ledger), lines_(ledger) {}

  // Nothing if no whole line is left. DataLoss names the file and the line.
  absl::StatusOr<std::optional<pb::StepRecord>> Next();

  // How many it has given.
  [[nodiscard]] uint64_t steps() const { return steps_; }
  // At the end: whether a part of a line follows.
  [[nodiscard]] bool torn() const { return lines_.offset() < ledger_.size(); }

  // DataLoss, as "<path>:<line>: <what>".
  [[nodiscard]] absl::Status FaultAt(uint64_t line, std::string_view what) const;

 private:
  File& ledger_;
  LineReader lines_;
  uint64_t steps_ = 0;
};

}  // namespace paceline
