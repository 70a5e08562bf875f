#include "cli/audit.h"

#include <fmt/core.h>

#include "io/s3/anywhere.h"
#include "io/s3/stored_job.h"
#include "tools/audit/wording.h"

namespace paceline {
namespace {

// Status 1 is a verdict, so whatever prevents one is bad input.
absl::Status NoVerdict(const absl::Status& status) {
  return absl::InvalidArgumentError(AsOneLine(std::string(status.message())));
}

}  // namespace

absl::StatusOr<ExitStatus> Verify(const std::string& directory, bool json) {
  Anywhere files;
  const absl::StatusOr<Audit> audit = AuditRun(files, HomeOf(directory));
  if (audit.ok()) {
    fmt::print("{}", json ? AsJson(*audit) : AsText(*audit));
    return kExitSucceeded;
  }
  if (!absl::IsDataLoss(audit.status())) return NoVerdict(audit.status());
  const std::string fault(audit.status().message());
  fmt::print("{}", json ? FaultAsJson(fault) : FaultAsText(fault));
  return kExitFailed;
}

absl::StatusOr<ExitStatus> Diff(const std::string& first, const std::string& second, bool json) {
  Anywhere files;
  const absl::StatusOr<RunDifference> difference =
      CompareRuns(files, HomeOf(first), HomeOf(second));
  if (!difference.ok()) return NoVerdict(difference.status());
  fmt::print("{}", json ? AsJson(*difference) : AsText(*difference));
  return difference->same() ? kExitSucceeded : kExitFailed;
}

}  // namespace paceline
