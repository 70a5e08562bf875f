#include "cli/report.h"

#include <fmt/core.h>

#include <algorithm>
#include <vector>

#include "cli/output_file.h"
#include "core/base/printable.h"
#include "core/base/status_macros.h"
#include "io/posix/disk.h"
#include "services/page/html.h"
#include "tools/view/outcome.h"

namespace paceline {
namespace {

absl::Status CheckIsJobDirectory(Disk& disk, const std::string& directory) {
  ASSIGN_OR_RETURN(const std::vector<std::string> names, disk.List(directory));
  for (const char* name : {"job", "steps.jsonl", "events.jsonl", "result.json"}) {
    if (std::ranges::count(names, name) > 0) return absl::OkStatus();
  }
  return absl::NotFoundError(directory + " holds no job: name a job's --out directory");
}

}  // namespace

absl::StatusOr<ExitStatus> WriteReport(const std::string& directory, const std::string& output) {
  Disk disk;
  RETURN_IF_ERROR(CheckIsJobDirectory(disk, directory));
  RunView view(disk, directory);
  const Present present = ReadToTheEnd(disk, directory, view);
  const std::string path = output.empty() ? directory + "/report.html" : output;
  const std::string html = ReportHtml(ViewJson(view, present));
  // A report of any release begins alike, up to the checksum of its script.
  const std::string_view opening = std::string_view(html).substr(0, html.find("sha256-"));
  RETURN_IF_ERROR(CheckOutput(path, "a report", FileStartsWith(disk, path, opening)));
  RETURN_IF_ERROR(ReplaceFile(disk, path, html));
  std::vector<std::string> damage = view.Damage();
  damage.insert(damage.begin(), present.damage.begin(), present.damage.end());
  for (const std::string& sentence : damage) {
    fmt::print(stderr, "warning: {}\n", Printable(sentence));
  }
  fmt::print("{}\n", path);
  return damage.empty() ? kExitSucceeded : kExitFailed;
}

}  // namespace paceline
