#include "cli/remote/submit.h"

#include <fmt/core.h>

#include <cstdio>
#include <filesystem>
#include <memory>
#include <utility>

#include "cli/help.h"
#include "cli/remote/download.h"
#include "cli/remote/follow.h"
#include "cli/remote/job_files.h"
#include "core/base/printable.h"
#include "core/base/status_macros.h"
#include "core/checkpoint/sha256.h"
#include "core/spec/bytes.h"
#include "core/spec/json.h"
#include "operator/reconcile/blueprint.h"
#include "operator/upload/archive.h"
#include "operator/upload/pieces.h"

namespace paceline {
namespace {

namespace fs = std::filesystem;

bool LeavesFolder(const fs::path& relative) {
  return relative.is_absolute() || *relative.lexically_normal().begin() == "..";
}

// Adds the file even if it is ignored or elsewhere, and returns its path in the upload.
absl::StatusOr<std::string> AddRequirementsFile(const SubmitOptions& options,
                                                kube::FolderEntries& entries) {
  std::error_code error;
  const fs::path file = fs::canonical(options.requirements, error);
  const uint64_t bytes = error ? 0 : fs::file_size(file, error);
  if (error) {
    return absl::InvalidArgumentError(
        fmt::format("cannot read --requirements {}: {}", options.requirements, error.message()));
  }
  const fs::path relative = file.lexically_relative(fs::canonical(options.folder));
  std::string name = LeavesFolder(relative) ? ".paceline-requirements.txt" : relative;
  entries[name] = {.source = file, .bytes = bytes};
  return name;
}

// The commonest mistake would otherwise show only once a pod has pulled its image.
absl::Status CheckHasScript(const pb::Workers& workers, const kube::FolderEntries& entries,
                            const std::string& folder) {
  if (workers.command_size() < 2) return absl::OkStatus();
  const fs::path script = fs::path(workers.command(1)).lexically_normal();
  if (script.extension() != ".py" || script.is_absolute()) return absl::OkStatus();
  for (fs::path part = script; !part.empty(); part = part.parent_path()) {
    const auto found = entries.find(part);
    if (found != entries.end() && found->second.kind != kube::FolderEntry::Kind::kFolder) {
      return absl::OkStatus();
    }
  }
  std::error_code ignored;
  const bool exists = !LeavesFolder(script) && fs::exists(folder / script, ignored);
  return absl::InvalidArgumentError(fmt::format(
      "{} is not in the upload: {}", workers.command(1),
      exists ? "a .gitignore names it" : "give its path from --dir, which is " + folder));
}

// Returns the archive, and makes the job name it.
absl::StatusOr<std::string> PackFolder(const SubmitOptions& options, pb::Workers& workers) {
  if (workers.command().empty()) {
    return absl::InvalidArgumentError("--dir needs a command to run in it, after --");
  }
  ASSIGN_OR_RETURN(kube::FolderEntries entries, kube::ListFolder(options.folder, options.out));
  if (!options.requirements.empty()) {
    ASSIGN_OR_RETURN(*workers.mutable_requirements(), AddRequirementsFile(options, entries));
  }
  RETURN_IF_ERROR(CheckHasScript(workers, entries, options.folder));
  ASSIGN_OR_RETURN(std::string archive, kube::PackArchive(entries));
  size_t files = 0;
  for (const auto& [name, entry] : entries) {
    files += entry.kind == kube::FolderEntry::Kind::kFolder ? 0 : 1;
    if (entry.kind == kube::FolderEntry::Kind::kLink &&
        LeavesFolder(fs::path(name).parent_path() / entry.link_target)) {
      fmt::print(stderr, "warning: {} is a link to {}, which is not uploaded\n", Printable(name),
                 Printable(entry.link_target));
    }
  }
  workers.mutable_upload()->set_sha256(Sha256().Add(archive).Finish());
  workers.mutable_upload()->set_bytes(static_cast<int64_t>(archive.size()));
  fmt::print(stderr, "The upload has {} {}, and takes {}.\n", files, files == 1 ? "file" : "files",
             FormatBytes(archive.size()));
  return archive;
}

absl::StatusOr<std::string> WithContainerFlags(const pb::TrainingJob& job,
                                               const SubmitOptions& options) {
  kube::Json json = kube::ParseJson(ToJson(job));
  if (options.image.empty() && !options.gpus) return kube::Dump(json);
  try {
    kube::Json& containers = json["spec"]["workers"]["template"]["spec"]["containers"];
    kube::Json& main = containers[kube::FindOrAddMain(containers)];
    if (!options.image.empty()) main["image"] = options.image;
    if (options.gpus) main["resources"]["limits"]["nvidia.com/gpu"] = *options.gpus;
  } catch (const kube::Json::exception&) {
    return absl::InvalidArgumentError("spec.workers.template is not a pod's template");
  }
  return kube::Dump(json);
}

absl::Status CreateJob(ApiClient& api, const std::string& name, const std::string& body) {
  absl::Status created = api.Call({.method = "POST", .body = body}).status();
  if (absl::IsNotFound(created)) {
    return WithAdvice(created, "The cluster needs that namespace, and Paceline's chart");
  }
  if (!absl::IsAlreadyExists(created)) return created;
  return WithAdvice(created, fmt::format("Give another --name, or `paceline delete {}`", name));
}

// A job that lacks its upload would wait for ever, so it is then deleted.
absl::Status SendUpload(ApiClient& api, const std::string& name, const std::string& archive) {
  for (uint64_t i = 0; i < kube::CountPieces(archive.size()); ++i) {
    const absl::Status sent = api.CallPatiently({.method = "PUT",
                                                 .job = name,
                                                 .route = "/upload/*",
                                                 .item = std::to_string(i),
                                                 .body = archive.substr(i * kube::kUploadPieceBytes,
                                                                        kube::kUploadPieceBytes)})
                                  .status();
    if (sent.ok()) continue;
    const bool deleted = api.Call({.method = "DELETE", .job = name}).ok();
    return WithAdvice(sent, deleted ? "The upload failed, so the job was deleted again"
                                    : "The upload failed, so delete the job " + name);
  }
  return absl::OkStatus();
}

absl::StatusOr<ExitStatus> SeeThrough(ApiClient& api, const std::string& name,
                                      const std::string& out) {
  fmt::print(stderr, "Ctrl-C leaves the job running. `paceline page {}` opens its live page.\n",
             name);
  ASSIGN_OR_RETURN(const kube::Json status, FollowJob(api, name));
  const bool succeeded = kube::TextAt(status, "state") == "Succeeded";
  if (succeeded) fmt::print("sha256 {}\n", Printable(kube::TextAt(status, "weightsDigest")));
  std::fflush(stdout);
  // A job that never trained has nothing to bring back.
  if (!out.empty() && (succeeded || status.contains("steps"))) {
    const absl::Status fetched =
        WithAdvice(FetchWith(api, {name}, status, out),
                   fmt::format("`paceline fetch {} --out DIR` tries again", name));
    if (succeeded) RETURN_IF_ERROR(fetched);
    if (!fetched.ok()) fmt::print(stderr, "{}\n", PrintableLines(std::string(fetched.message())));
  }
  return succeeded ? kExitSucceeded : kExitFailed;
}

}  // namespace

absl::StatusOr<ExitStatus> SubmitJob(ClusterAddress cluster, JobFlags flags,
                                     const SubmitOptions& options) {
  if (!options.name.empty()) flags.overrides.push_back("metadata.name=" + QuoteJson(options.name));
  ASSIGN_OR_RETURN(JobFile file, LoadJobFile(flags));
  pb::TrainingJob& job = file.job;
  const std::string& name = job.metadata().name();
  if (!options.out.empty()) RETURN_IF_ERROR(CheckCanDownloadTo(options.out));
  std::string archive;
  if (!options.folder.empty()) {
    ASSIGN_OR_RETURN(archive, PackFolder(options, *job.mutable_spec()->mutable_workers()));
  } else if (job.spec().workers().has_upload()) {
    return absl::InvalidArgumentError("the job has workers.upload, so give its folder with --dir");
  }
  ASSIGN_OR_RETURN(const std::string body, WithContainerFlags(job, options));

  if (cluster.ns.empty()) cluster.ns = job.metadata().namespace_();
  ASSIGN_OR_RETURN(const std::unique_ptr<ApiClient> api, ApiClient::Open(cluster));
  RETURN_IF_ERROR(CreateJob(*api, name, body));
  RETURN_IF_ERROR(SendUpload(*api, name, archive));
  fmt::print("Submitted {}.\n", name);
  std::fflush(stdout);
  for (const std::string& object : file.other_objects) {
    fmt::print(stderr, "{} is not a job, and was not submitted; `kubectl apply` creates it.\n",
               object);
  }
  if (!options.waits && options.out.empty()) return kExitSucceeded;
  return SeeThrough(*api, name, options.out);
}

}  // namespace paceline
