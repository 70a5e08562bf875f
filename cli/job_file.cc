#include "cli/job_file.h"

#include <algorithm>
#include <filesystem>
#include <utility>

#include "absl/strings/ascii.h"
#include "cli/help.h"
#include "core/base/status_macros.h"
#include "core/spec/json.h"
#include "core/spec/limits.h"
#include "io/posix/disk.h"

namespace paceline {
namespace {

constexpr size_t kMaxDerivedName = 40;

// "python scripts/Train_CNN.py --fast" is named "train-cnn".
std::string NameFor(const std::vector<std::string>& command) {
  const auto script =
      std::ranges::find_if(command, [](auto& word) { return word.ends_with(".py"); });
  const std::string stem =
      std::filesystem::path(script == command.end() ? command[0] : *script).stem();
  std::string name;
  for (const char c : stem.substr(0, kMaxDerivedName)) {
    name += absl::ascii_isalnum(c) ? absl::ascii_tolower(c) : '-';
  }
  name.erase(name.find_last_not_of('-') + 1);
  return !name.empty() && absl::ascii_isalpha(name[0]) ? name : "job";
}

std::string EmptyJob(const std::string& name) {
  pb::TrainingJob job;
  job.set_api_version("paceline.dev/v1alpha1");
  job.set_kind("TrainingJob");
  job.mutable_metadata()->set_name(name);
  return ToJson(job);
}

}  // namespace

absl::StatusOr<JobFile> LoadJobFile(const JobFlags& flags) {
  std::vector<Override> overrides;
  for (const std::string& text : flags.overrides) {
    ASSIGN_OR_RETURN(overrides.emplace_back(), ParseOverride(text));
  }
  if (flags.workers) overrides.push_back({"spec.workers.replicas", *flags.workers});
  if (flags.servers) overrides.push_back({"spec.parameterServers.replicas", *flags.servers});
  if (!flags.command.empty()) {
    pb::Workers workers;
    workers.mutable_command()->Assign(flags.command.begin(), flags.command.end());
    const auto* field = pb::Workers::descriptor()->FindFieldByName("command");
    overrides.push_back({"spec.workers.command", FieldToJson(workers, *field)});
  }

  if (flags.file.ends_with(".py")) {
    return absl::InvalidArgumentError("-f takes a job file. Give a script last, as -- python " +
                                      flags.file);
  }
  if (!flags.file.empty()) {
    const absl::StatusOr<std::string> text =
        ReadInput(flags.file == "-" ? "/dev/stdin" : flags.file, kMaxSpecBytes);
    RETURN_IF_ERROR(
        WithAdvice(text.status(), "Give -f a job file, such as examples/fashion-mnist.yaml"));
    return ReadJobFile(*text, flags.file, overrides);
  }
  if (flags.command.empty()) {
    return absl::InvalidArgumentError("give a job file with -f, or a trainer's command after --");
  }
  return ReadJobFile(EmptyJob(NameFor(flags.command)), "the command line", overrides);
}

absl::StatusOr<pb::TrainingJob> LoadJob(const JobFlags& flags) {
  ASSIGN_OR_RETURN(JobFile file, LoadJobFile(flags));
  return std::move(file.job);
}

}  // namespace paceline
