#include "cli/remote/job_files.h"

#include <fmt/core.h>

#include <memory>
#include <utility>

#include "cli/remote/download.h"
#include "core/base/printable.h"
#include "core/base/status_macros.h"
#include "core/spec/s3_url.h"
#include "io/s3/anywhere.h"
#include "io/s3/stored_job.h"

namespace paceline {
namespace {

bool IsStorageUrl(const std::string& name) { return name.find("://") != std::string::npos; }

// The store is used with the user's own credentials, and not the job's.
absl::Status FetchFromUrl(const std::string& url, const std::string& out) {
  RETURN_IF_ERROR(ParseS3Url(url).status());
  Anywhere files;
  RETURN_IF_ERROR(files.List(url).status());
  kube::StoredResults results(files, HomeOf(url));
  return Download(results, out);
}

// Null if the job has been deleted.
absl::StatusOr<kube::Json> JobIfThere(ApiClient& api, const std::string& name) {
  const absl::StatusOr<kube::Json> job = api.CallForJson({.job = name});
  return absl::IsNotFound(job.status()) ? kube::Json() : job;
}

class ClaimedResults final : public kube::Results {
 public:
  ClaimedResults(ApiClient& api, FilesOfJob files) : api_(api), files_(std::move(files)) {}

  absl::StatusOr<Sizes> List() override {
    ASSIGN_OR_RETURN(
        const std::string text,
        api_.CallPatiently(
            {.job = files_.name, .route = "/files", .query = {{"claim", files_.claim}}}));
    const kube::Json listing = kube::ParseJson(text);
    files_.claim = kube::TextAt(listing, "claim");  // So that all pieces come from one.
    Sizes sizes;
    for (const char* name : kube::kResultNames) {
      if (const auto bytes = kube::IntegerAt(listing, "files", name)) sizes[name] = *bytes;
    }
    return sizes;
  }

  absl::StatusOr<std::string> Read(const std::string& name, uint64_t offset) override {
    return api_.CallPatiently(
        {.job = files_.name,
         .route = "/files/*",
         .item = name,
         .query = {{"claim", files_.claim}, {"offset", std::to_string(offset)}}});
  }

 private:
  ApiClient& api_;
  FilesOfJob files_;
};

}  // namespace

absl::Status FetchWith(ApiClient& api, FilesOfJob files, const kube::Json& status,
                       const std::string& out) {
  const std::string url = kube::TextAt(status, "storageUrl");
  if (files.claim.empty() && !url.empty()) return FetchFromUrl(url, out);
  if (files.claim.empty()) files.claim = kube::TextAt(status, "claimName");
  ClaimedResults results(api, std::move(files));
  return Download(results, out);
}

absl::StatusOr<ExitStatus> Fetch(const ClusterAddress& cluster, const FilesOfJob& files,
                                 const std::string& out) {
  if (IsStorageUrl(files.name)) {
    RETURN_IF_ERROR(FetchFromUrl(files.name, out));
    return kExitSucceeded;
  }
  ASSIGN_OR_RETURN(const std::unique_ptr<ApiClient> api, ApiClient::Open(cluster));
  ASSIGN_OR_RETURN(const kube::Json job, JobIfThere(*api, files.name));
  RETURN_IF_ERROR(FetchWith(*api, files, kube::At(job, "status"), out));
  return kExitSucceeded;
}

absl::StatusOr<ExitStatus> DeleteJobAndFiles(const ClusterAddress& cluster,
                                             const FilesOfJob& files) {
  if (IsStorageUrl(files.name)) {
    RETURN_IF_ERROR(DeleteStoredJob(files.name));
    fmt::print("Deleted the files at {}.\n", Printable(files.name));
    return kExitSucceeded;
  }
  ASSIGN_OR_RETURN(const std::unique_ptr<ApiClient> api, ApiClient::Open(cluster));
  ASSIGN_OR_RETURN(const kube::Json job, JobIfThere(*api, files.name));
  const kube::Json& status = kube::At(job, "status");
  if (const std::string url = kube::TextAt(status, "storageUrl");
      files.claim.empty() && !url.empty()) {
    // Its processes would write their last checkpoint after the deletion.
    if (!status.contains("completionTime") && kube::TextAt(status, "state") != "Suspended") {
      return absl::FailedPreconditionError(files.name +
                                           " has not ended. Wait for that, or suspend it first");
    }
    const absl::Status deleted = DeleteStoredJob(url, kube::TextAt(job, "metadata", "uid"));
    if (!absl::IsNotFound(deleted) || status.contains("steps")) RETURN_IF_ERROR(deleted);
    RETURN_IF_ERROR(api->Call({.method = "DELETE", .job = files.name}).status());
    fmt::print("Deleted {}, and its files at {}.\n", files.name, Printable(url));
    return kExitSucceeded;
  }
  const std::string claim = files.claim.empty() ? kube::TextAt(status, "claimName") : files.claim;
  const ApiRequest request{
      .method = "DELETE", .job = files.name, .route = "/files", .query = {{"claim", claim}}};
  // Unless it names the claim, a request that is repeated would delete an earlier job's too.
  ASSIGN_OR_RETURN(const std::string text,
                   claim.empty() ? api->Call(request) : api->CallPatiently(request));
  fmt::print("Deleted {} and its files.\n", files.name);
  if (const auto earlier = kube::IntegerAt(kube::ParseJson(text), "earlierClaims"); earlier > 0) {
    fmt::print("The files of {} more of that name remain. The same command deletes the next.\n",
               *earlier);
  }
  return kExitSucceeded;
}

}  // namespace paceline
