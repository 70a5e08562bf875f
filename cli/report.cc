#include "cli/report.h"

#include <fmt/core.h>

#include <algorithm>
#include <vector>

#include "cli/output_file.h"
#include "core/base/printable.h"
#include "core/base/status_macros.h"
#include "core/checkpoint/file_names.h"
#include "core/spec/s3_url.h"
#include "io/s3/anywhere.h"
#include "io/s3/stored_job.h"
#include "services/page/html.h"
#include "tools/view/outcome.h"

namespace paceline {
namespace {

absl::Status CheckIsJobDirectory(FileSystem& files, const std::string& directory) {
  ASSIGN_OR_RETURN(const std::vector<std::string> names, files.List(directory));
  for (const char* name : {kJobStateName, kLedgerName, kEventsName, kResultName}) {
    if (std::ranges::count(names, name) > 0) return absl::OkStatus();
  }
  return absl::NotFoundError(directory + " holds no job: name a job's --out directory");
}

}  // namespace

// A report of any release begins alike, up to the checksum of its script.
bool IsReport(FileSystem& files, const std::string& path) {
  const std::string html = ReportHtml("{}");
  return FileStartsWith(files, path, html.substr(0, html.find("sha256-")));
}

absl::StatusOr<ExitStatus> WriteReport(const std::string& job, const std::string& output) {
  Anywhere files;
  const std::string directory = IsS3Url(job) ? HomeOf(job) : job;
  RETURN_IF_ERROR(CheckIsJobDirectory(files, directory));
  RunView view(files, directory);
  const Present present = ReadToTheEnd(files, directory, view);
  const std::string path = !output.empty() ? output
                           : IsS3Url(job)  ? kReportName
                                           : job + "/report.html";
  const std::string html = ReportHtml(ViewJson(view, present));
  RETURN_IF_ERROR(CheckOutput(path, "a report", IsReport(files, path)));
  RETURN_IF_ERROR(ReplaceFile(files, path, html));
  std::vector<std::string> damage = view.Damage();
  damage.insert(damage.begin(), present.damage.begin(), present.damage.end());
  for (const std::string& sentence : damage) {
    fmt::print(stderr, "warning: {}\n", Printable(sentence));
  }
  fmt::print("{}\n", path);
  return damage.empty() ? kExitSucceeded : kExitFailed;
}

}  // namespace paceline
