#include "operator/pod/results.h"

#include <algorithm>
#include <memory>

#include "core/base/status_macros.h"
#include "core/checkpoint/foreign_files.h"
#include "core/spec/text.h"
#include "services/page/html.h"
#include "tools/view/outcome.h"

namespace paceline::kube {

absl::StatusOr<Results::Sizes> StoredResults::List() {
  if (!HoldsAJob(files_, root_)) return absl::NotFoundError("the job has stored no files");
  RunView view(files_, root_);
  const Present present = ReadToTheEnd(files_, root_, view);
  report_ = ReportHtml(ViewJson(view, present));
  Sizes sizes = {{kReportName, report_.size()}};
  for (const char* name : {kResultName, kModelName}) {
    const auto file = files_.Open(root_ + "/" + name, FileSystem::Mode::kRead);
    if (absl::IsNotFound(file.status())) continue;
    RETURN_IF_ERROR(file.status());
    sizes[name] = (*file)->size();
  }
  return sizes;
}

absl::StatusOr<std::string> StoredResults::Read(const std::string& name, uint64_t offset) {
  if (name == kReportName) {
    if (report_.empty()) RETURN_IF_ERROR(List().status());
    return report_.substr(std::min<uint64_t>(offset, report_.size()), kResultPieceBytes);
  }
  if (std::ranges::count(kResultNames, name) == 0) {
    return absl::NotFoundError(spec::Quote(name) + " is not a job's model, result or report");
  }
  ASSIGN_OR_RETURN(const std::unique_ptr<File> file,
                   files_.Open(root_ + "/" + name, FileSystem::Mode::kRead));
  offset = std::min(offset, file->size());
  return ReadText(*file, offset, std::min(kResultPieceBytes, file->size() - offset));
}

}  // namespace paceline::kube
