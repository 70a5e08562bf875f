#include "operator/api/file_calls.h"

#include <fmt/core.h>

#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "core/base/status_macros.h"
#include "operator/pod/results.h"
#include "operator/reconcile/conditions.h"
#include "operator/reconcile/objects.h"
#include "operator/upload/pieces.h"

namespace paceline::kube {
namespace {

struct Whereabouts {
  std::optional<Job> job;
  ClaimedFiles files;
  bool is_own_claim = false;  // The operator made it, for this job alone.
  size_t earlier_claims = 0;  // Of other jobs that have had the name.
};

// The newest first.
absl::StatusOr<std::vector<Json>> KeptClaims(const JobCall& call) {
  ASSIGN_OR_RETURN(std::vector<Json> claims, ListLabelled(call, kClaims, {{kJobLabel, call.name}}));
  std::erase_if(claims, [](const Json& claim) {
    return At(claim, "metadata").contains("deletionTimestamp") ||
           !At(claim, "metadata", "labels").contains(kUidLabel);
  });
  return claims;
}

// Whatever let the coordinator use the claim lets the reader.
absl::Status ImitateCoordinator(const JobCall& call, const Job& job, Json& spec) {
  ASSIGN_OR_RETURN(const std::vector<Json> pods, PodsAt(call, job.uid, Place()));
  if (pods.empty()) return absl::OkStatus();
  const Json& theirs = At(pods[0], "spec");
  for (const char* key : {"imagePullSecrets", "tolerations", "nodeSelector", "securityContext"}) {
    if (theirs.contains(key)) spec[key] = theirs[key];
  }
  const Json& main = Find(At(theirs, "containers"), "name",
                          TextAt(pods[0], "metadata", "annotations", kMainContainerAnnotation));
  if (const auto user = IntegerAt(main, "securityContext", "runAsUser")) {
    spec["securityContext"]["runAsUser"] = *user;
  }
  return absl::OkStatus();
}

absl::StatusOr<Whereabouts> Locate(const JobCall& call) {
  Whereabouts found{.files = {call.ns, call.name, QueryText(call, "claim", "")}};
  ClaimedFiles& files = found.files;
  const absl::StatusOr<Json> object = call.client.Get(kJobs.Path(call.ns, call.name));
  if (!absl::IsNotFound(object.status())) {
    RETURN_IF_ERROR(object.status());
    const Job& job = found.job.emplace(Job::Decode(*object));
    if (files.claim.empty()) files.claim = job.status.claim_name();
    if (job.status.portable()) files.image = job.status.image();
    RETURN_IF_ERROR(ImitateCoordinator(call, job, files.pod_spec));
  }
  ASSIGN_OR_RETURN(const std::vector<Json> claims, KeptClaims(call));
  for (const Json& claim : claims) {
    const Json& metadata = At(claim, "metadata");
    const bool may_be_its = !found.job || TextAt(metadata, "labels", kUidLabel) == found.job->uid;
    if (files.claim.empty() && may_be_its) files.claim = TextAt(metadata, "name");
    if (files.claim != TextAt(metadata, "name")) {
      ++found.earlier_claims;
      continue;
    }
    found.is_own_claim = may_be_its && !Child::Decode(claim).shared;
    if (files.image.empty()) files.image = TextAt(metadata, "annotations", kImageAnnotation);
    const std::vector<std::string> secrets = absl::StrSplit(
        TextAt(metadata, "annotations", kPullSecretsAnnotation), ',', absl::SkipEmpty());
    if (files.pod_spec.contains("imagePullSecrets")) continue;
    for (const std::string& secret : secrets) {
      files.pod_spec["imagePullSecrets"].push_back({{"name", secret}});
    }
  }
  if (found.job || !files.claim.empty()) return found;
  return absl::NotFoundError(
      fmt::format("the namespace {} has no job {}, and no claim that one has left. If it had a "
                  "claim of your own, name that; if it had a storage.url, give that URL",
                  call.ns, call.name));
}

// Its coordinator would hold the volume, and go on changing the files.
absl::Status CheckIsAtRest(const JobCall& call, const Whereabouts& found) {
  if (!found.job) return absl::OkStatus();
  const Job& job = *found.job;
  if (job.status.has_storage_url()) {
    return absl::FailedPreconditionError(
        fmt::format("the files of {} are at {}", call.name, job.status.storage_url()));
  }
  if (!job.finished() && job.status.state() != kSuspended) {
    return absl::AbortedError(
        fmt::format("{} has not ended. Wait for that, or suspend it first", call.name));
  }
  if (found.files.claim.empty()) return absl::NotFoundError("the job has stored no files");
  return absl::OkStatus();
}

// Whoever may create a job can have it mount any claim of the namespace.
absl::StatusOr<ClaimedFiles> FilesToRead(const JobCall& call) {
  RETURN_IF_ERROR(call.caller.Require({"get", call.ns, call.name}));
  RETURN_IF_ERROR(call.caller.Require({"create", call.ns}));
  ASSIGN_OR_RETURN(Whereabouts found, Locate(call));
  RETURN_IF_ERROR(CheckIsAtRest(call, found));
  return std::move(found.files);
}

// A job may name the claim that another has left, and then keeps its own files there too.
absl::Status CheckNoJobNames(const JobCall& call, const std::string& claim) {
  ASSIGN_OR_RETURN(const std::vector<Json> jobs, ListLabelled(call, kJobs, {}));
  for (const Json& job : jobs) {
    if (TextAt(job, "spec", "storage", "claimName") != claim) continue;
    return absl::AbortedError(fmt::format("the job {} also has its files on the claim {}",
                                          TextAt(job, "metadata", "name"), claim));
  }
  return absl::OkStatus();
}

absl::Status DeleteIfThere(const JobCall& call, const std::string& path,
                           const Json& preconditions = Json::object()) {
  const absl::Status deleted = call.client.Delete(path, preconditions).status();
  return absl::IsNotFound(deleted) ? absl::OkStatus() : deleted;
}

}  // namespace

absl::StatusOr<Json> PutUploadPiece(const JobCall& call) {
  RETURN_IF_ERROR(call.caller.Require({"create", call.ns}));
  const std::string path = kJobs.Path(call.ns, call.name);
  ASSIGN_OR_RETURN(const Json job, call.client.Get(path));
  const std::string uid = TextAt(job, "metadata", "uid");
  const uint64_t bytes = IntegerAt(job, "spec", "workers", "upload", "bytes").value_or(0);
  RETURN_IF_ERROR(CheckUploadSize(bytes));
  const uint64_t pieces = CountPieces(bytes);
  uint64_t index = 0;
  if (!absl::SimpleAtoi(call.item, &index) || index >= pieces) {
    return absl::InvalidArgumentError(
        fmt::format("by its workers.upload, the job has {} pieces, numbered from 0", pieces));
  }
  const uint64_t wanted = std::min(kUploadPieceBytes, bytes - index * kUploadPieceBytes);
  if (call.body.size() != wanted) {
    return absl::InvalidArgumentError(
        fmt::format("piece {} must have {} bytes, not {}", index, wanted, call.body.size()));
  }
  // To block the job's deletion, as its other objects do, takes a right that users lack.
  const Json owner = {
      {"apiVersion", kJobs.api_version}, {"kind", kJobs.kind}, {"name", call.name}, {"uid", uid}};
  const Json secret = {
      {"metadata",
       {{"name", PieceName(call.name, uid, index)}, {"ownerReferences", Json::array({owner})}}},
      {"type", "paceline.dev/upload"},
      {"immutable", true},
      {"data", {{kUploadPieceKey, absl::Base64Escape(call.body)}}}};
  const absl::Status made = call.client.Create(kSecrets.Path(call.ns), secret).status();
  if (!absl::IsAlreadyExists(made)) RETURN_IF_ERROR(made);
  if (index + 1 == pieces) {
    const Json patch = {{"metadata", {{"annotations", {{kUploadedAnnotation, uid}}}}}};
    RETURN_IF_ERROR(call.client.Patch(path, patch).status());
  }
  return Json{{"pieces", pieces}};
}

absl::StatusOr<Json> ListResults(const JobCall& call) {
  ASSIGN_OR_RETURN(const ClaimedFiles files, FilesToRead(call));
  ASSIGN_OR_RETURN(const std::string sizes, call.file_pods.Call(files, "GET", "/files"));
  return Json{{"claim", files.claim}, {"files", ParseJson(sizes)}};
}

absl::StatusOr<Json> ReadResultPiece(const JobCall& call) {
  ASSIGN_OR_RETURN(const ClaimedFiles files, FilesToRead(call));
  if (std::ranges::count(kResultNames, call.item) == 0) {
    return absl::NotFoundError("a job's files are model.safetensors, result.json and report.html");
  }
  uint64_t offset = 0;
  if (!absl::SimpleAtoi(QueryText(call, "offset", "0"), &offset)) {
    return absl::InvalidArgumentError("offset must be a number of bytes");
  }
  ASSIGN_OR_RETURN(
      const std::string piece,
      call.file_pods.Call(files, "GET", fmt::format("/files/{}?offset={}", call.item, offset)));
  if (piece.size() == kResultPieceBytes && !call.query.contains("offset")) {
    return absl::InvalidArgumentError(
        fmt::format("{} comes in pieces of {} bytes: ask for each with ?offset=", call.item,
                    kResultPieceBytes));
  }
  return Json::binary({piece.begin(), piece.end()});
}

absl::StatusOr<Json> DeleteFiles(const JobCall& call) {
  RETURN_IF_ERROR(call.caller.Require({"delete", call.ns, call.name}));
  RETURN_IF_ERROR(call.caller.Require({"delete", call.ns, "", kClaims.plural}));
  ASSIGN_OR_RETURN(const Whereabouts found, Locate(call));
  const std::string& claim = found.files.claim;
  // The files go first, so that a failure leaves the job to say where they are.
  if (found.is_own_claim) {
    RETURN_IF_ERROR(CheckNoJobNames(call, claim));
    RETURN_IF_ERROR(DeleteIfThere(call, kClaims.Path(call.ns, claim)));
  } else if (!claim.empty() || found.job->status.has_storage_url()) {
    RETURN_IF_ERROR(CheckIsAtRest(call, found));
    const absl::Status erased = call.file_pods.Call(found.files, "DELETE", "/files").status();
    if (!found.job || !absl::IsNotFound(erased)) RETURN_IF_ERROR(erased);
  }
  if (found.job) {
    RETURN_IF_ERROR(DeleteIfThere(call, kJobs.Path(call.ns, call.name), {{"uid", found.job->uid}}));
  }
  // A claim stays for as long as any pod names it.
  ASSIGN_OR_RETURN(const std::vector<Json> readers,
                   ListLabelled(call, kPods, {{kJobLabel, call.name}, {kRoleLabel, kFilesRole}}));
  for (const Json& pod : readers) {
    RETURN_IF_ERROR(DeleteIfThere(call, kPods.Path(call.ns, TextAt(pod, "metadata", "name"))));
  }
  return Json{{"deleted", call.name}, {"claim", claim}, {"earlierClaims", found.earlier_claims}};
}

}  // namespace paceline::kube
