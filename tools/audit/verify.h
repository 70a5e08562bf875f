// Audits a run from its files alone: see docs/auditing.md. It only reads, and the job may be
// running.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/checkpoint/file_system.h"
#include "tools/audit/ledger_audit.h"

namespace paceline {

// What was checked, and found right.
struct Audit {
  pb::JobIdentity job;
  pb::History history;
  std::string state;  // Succeeded, Failed or Unfinished.
  LedgerAudit::Totals ledger;
  bool torn_line = false;         // The ledger of an unfinished job ends in the midst of one.
  std::vector<Step> checkpoints;  // Oldest first.
  std::optional<std::string> model_digest;
};

// DataLoss names the first fault. Any other error means that there was no verdict: `root` is no
// job's directory, cannot be read, or has a newer format.
absl::StatusOr<Audit> AuditRun(FileSystem& files, const std::string& root,
                               uint64_t sample_budget = Coverage::kDefaultBudget);

}  // namespace paceline
