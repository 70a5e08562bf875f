#include "core/spec/job_spec.h"

#include <utility>
#include <vector>

#include "core/base/status_macros.h"
#include "core/spec/bind.h"
#include "core/spec/job_rules.h"
#include "core/spec/objects.h"
#include "core/spec/override.h"
#include "core/spec/problems.h"
#include "core/spec/text.h"
#include "core/spec/yaml.h"
#include "fmt/core.h"

namespace paceline {

absl::StatusOr<Override> ParseOverride(std::string_view text) {
  const size_t equals = text.find('=');
  if (equals == 0 || equals == std::string_view::npos) {
    return absl::InvalidArgumentError(
        fmt::format("--set {}: expected path=value, such as spec.steps=300", spec::Excerpt(text)));
  }
  return Override{std::string(text.substr(0, equals)), std::string(text.substr(equals + 1))};
}

absl::StatusOr<JobFile> ReadJobFile(std::string_view text, std::string_view source,
                                    std::span<const Override> overrides) {
  std::vector<std::string> sources = {std::string(source)};
  for (const Override& change : overrides) {
    sources.push_back("--set " + spec::Excerpt(change.path + "=" + change.value));
  }
  spec::Problems problems(std::move(sources));

  const auto documents = spec::ParseYamlDocuments(text, /*source=*/0, /*depth=*/0, problems);
  if (!documents) return problems.ToStatus();
  auto [tree, others] = spec::FindJob(*documents, problems);
  if (tree == nullptr) return problems.ToStatus();
  int number = 0;
  for (const Override& change : overrides) {
    tree = spec::ApplyOverride(tree, change, ++number, problems);
  }

  pb::TrainingJob job;
  spec::Bind(*tree, job, problems);
  spec::CheckJobRules(job.spec(), problems);
  if (absl::Status status = problems.ToStatus(); !status.ok()) return status;
  return JobFile{std::move(job), std::move(others)};
}

absl::StatusOr<pb::TrainingJob> ReadJob(std::string_view text, std::string_view source,
                                        std::span<const Override> overrides) {
  ASSIGN_OR_RETURN(JobFile file, ReadJobFile(text, source, overrides));
  return std::move(file.job);
}

}  // namespace paceline
