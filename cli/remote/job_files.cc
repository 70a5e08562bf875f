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
absl::StatusOr<kube::Json> StatusIfThere(ApiClient& api, const std::string& name) {
  const absl::StatusOr<kube::Json> job = api.CallForJson({.job = name});
  if (absl::IsNotFound(job.status())) return kube::Json();
  RETURN_IF_ERROR(job.status());
  return kube::At(*job, "status");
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

absl::Status FetchWith(ApiClient& api, const FilesOfJob& files, const std::string& out) {
  ASSIGN_OR_RETURN(const kube::Json status, StatusIfThere(api, files.name));
  if (const std::string url = kube::TextAt(status, "storageUrl"); !url.empty()) {
    return FetchFromUrl(url, out);
  }
  ClaimedResults results(api, files);
  return Download(results, out);
}

absl::StatusOr<ExitStatus> Fetch(const ClusterAddress& cluster, const FilesOfJob& files,
                                 const std::string& out) {
  if (IsStorageUrl(files.name)) {
    RETURN_IF_ERROR(FetchFromUrl(files.name, out));
    return kExitSucceeded;
  }
  ASSIGN_OR_RETURN(const std::unique_ptr<ApiClient> api, ApiClient::Open(cluster));
  RETURN_IF_ERROR(FetchWith(*api, files, out));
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
  ASSIGN_OR_RETURN(const kube::Json status, StatusIfThere(*api, files.name));
  if (const std::string url = kube::TextAt(status, "storageUrl"); !url.empty()) {
    // Its processes would write their last checkpoint after the deletion.
    if (!status.contains("completionTime") && kube::TextAt(status, "state") != "Suspended") {
      return absl::FailedPreconditionError(files.name +
                                           " has not ended. Wait for that, or suspend it first");
    }
    const absl::Status deleted = DeleteStoredJob(url);
    if (!absl::IsNotFound(deleted)) RETURN_IF_ERROR(deleted);
    RETURN_IF_ERROR(api->Call({.method = "DELETE", .job = files.name}).status());
    fmt::print("Deleted {}, and its files at {}.\n", files.name, Printable(url));
    return kExitSucceeded;
  }
  ASSIGN_OR_RETURN(const std::string text, api->CallPatiently({.method = "DELETE",
                                                               .job = files.name,
                                                               .route = "/files",
                                                               .query = {{"claim", files.claim}}}));
  fmt::print("Deleted {} and its files.\n", files.name);
  if (const auto earlier = kube::IntegerAt(kube::ParseJson(text), "earlierClaims"); earlier > 0) {
    fmt::print("The files of {} more of that name remain. The same command deletes the next.\n",
               *earlier);
  }
  return kExitSucceeded;
}

}  // namespace paceline
