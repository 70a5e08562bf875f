#include "operator/api/file_pods.h"

#include <fmt/core.h>

#include <chrono>
#include <memory>

#include "absl/strings/match.h"
#include "core/base/status_macros.h"
#include "core/checkpoint/sha256.h"
#include "io/tls/authority.h"
#include "operator/pod/layout.h"
#include "operator/reconcile/objects.h"

namespace paceline::kube {
namespace {

constexpr auto kPieceTimeout = std::chrono::minutes(10);

// The pod owns it, so it goes when the pod does.
Json TokenSecretFor(const Json& pod, const Token& token) {
  const std::string name = TextAt(pod, "metadata", "name");
  const Json owner = {
      {"apiVersion", "v1"}, {"kind", "Pod"}, {"name", name}, {"uid", At(pod, "metadata", "uid")}};
  return {{"metadata", {{"name", name}, {"ownerReferences", Json::array({owner})}}},
          {"stringData", {{"token", token.text()}}}};
}

}  // namespace

absl::StatusOr<std::string> FilePods::Call(const ClaimedFiles& files, const std::string& method,
                                           const std::string& target) {
  const bool writes = method != "GET";
  const Token token(
      Sha256().Add(Dump({options_.key.text(), files.ns, files.job, files.claim, writes})).Finish());
  ASSIGN_OR_RETURN(const Json pod, RunningPod(files, token, writes));
  ASSIGN_OR_RETURN(const std::string address, options_.address_of(pod));
  ASSIGN_OR_RETURN(const std::shared_ptr<HttpClient> http,
                   HttpClient::Create({.url = "https://" + address,
                                       .authority = Authority::OfJob(token).certificate(),
                                       .server_name = kJobServerName}));
  absl::StatusOr<HttpClient::Reply> reply = http->Send(
      {.method = method, .target = target, .token = token.text(), .timeout = kPieceTimeout});
  if (!reply.ok()) {
    return absl::UnavailableError(
        fmt::format("the pod {} does not answer yet", TextAt(pod, "metadata", "name")));
  }
  if (reply->status == 200) return std::move(reply->body);
  const std::string reason = TextAt(ParseJson(reply->body), "error");
  return reply->status == 404 ? absl::NotFoundError(reason) : absl::FailedPreconditionError(reason);
}

absl::StatusOr<Json> FilePods::RunningPod(const ClaimedFiles& files, const Token& token,
                                          bool writes) {
  const std::string name =
      fmt::format("{}-files-{:.8}", files.job, Sha256().Add(token.text()).Finish());
  const std::string path = kPods.Path(files.ns, name);
  absl::StatusOr<Json> object = client_.Get(path);
  if (absl::IsNotFound(object.status())) {
    ASSIGN_OR_RETURN(const Json wanted, MakePod(files, name, writes));
    object = client_.Create(kPods.Path(files.ns), wanted);
    if (object.ok() && options_.on_created) options_.on_created(path);
  }
  if (absl::IsAlreadyExists(object.status())) object = client_.Get(path);
  RETURN_IF_ERROR(object.status());

  const Pod pod = Pod::Decode(*object);
  if (pod.running && !pod.gone_by && !pod.ip.empty()) return object;
  // The scheduler says so, and spares the caller a right to read claims.
  if (pod.trouble && absl::StrContains(pod.trouble->message, Dump(files.claim) + " not found")) {
    client_.Delete(path, {{"uid", pod.uid}}).IgnoreError();
    return absl::NotFoundError("there is no claim " + files.claim);
  }
  if (pod.exit) {
    client_.Delete(path, {{"uid", pod.uid}}).IgnoreError();
    if (pod.exit->status != kExitSucceeded && !pod.exit->disrupted) {
      return absl::FailedPreconditionError(fmt::format("the pod {}, which reads the files, {}: {}",
                                                       name, pod.exit->how, pod.exit->last_words));
    }
  } else if (!pod.gone_by) {
    const absl::Status made =
        client_.Create(kSecrets.Path(files.ns), TokenSecretFor(*object, token)).status();
    if (!absl::IsAlreadyExists(made)) RETURN_IF_ERROR(made);
  }
  return absl::UnavailableError(fmt::format("the pod {}, which reads the files, is starting{}",
                                            name, pod.trouble ? ": " + pod.trouble->message : ""));
}

absl::StatusOr<Json> FilePods::MakePod(const ClaimedFiles& files, const std::string& name,
                                       bool writes) const {
  const std::string& image = options_.image.empty() ? files.image : options_.image;
  if (image.empty()) {
    return absl::FailedPreconditionError(fmt::format(
        "nothing says which image can read the claim {}. Give the operator's with --image",
        files.claim));
  }
  const Json token = {{"name", kTokenVariable},
                      {"valueFrom", {{"secretKeyRef", {{"name", name}, {"key", "token"}}}}}};
  const Json mount = {{"name", "files"}, {"mountPath", kStoragePath}, {"readOnly", !writes}};
  const Json container = {
      {"name", kFilesRole},
      {"image", image},
      {"imagePullPolicy", "IfNotPresent"},
      {"command",
       {"paceline", "files", fmt::format("--port={}", kHttpPort),
        fmt::format("{}/{}", kStoragePath, files.job)}},
      {"env", Json::array({token})},
      {"volumeMounts", Json::array({mount})},
      {"terminationMessagePolicy", "FallbackToLogsOnError"},
      {"resources",
       {{"requests", {{"cpu", "50m"}, {"memory", "128Mi"}}},
        {"limits", {{"cpu", "1"}, {"memory", "512Mi"}}}}},
      {"securityContext",
       {{"allowPrivilegeEscalation", false}, {"capabilities", {{"drop", {"ALL"}}}}}}};
  const Json volume = {{"name", "files"}, {"persistentVolumeClaim", {{"claimName", files.claim}}}};

  Json spec = files.pod_spec;
  spec.update({{"containers", Json::array({container})},
               {"volumes", Json::array({volume})},
               {"restartPolicy", "Never"},
               {"terminationGracePeriodSeconds", 1},
               {"automountServiceAccountToken", false},
               {"enableServiceLinks", false}});
  Json& security = spec["securityContext"];
  security.emplace("runAsUser", kUser);
  security.emplace("runAsNonRoot", security["runAsUser"] != 0);
  security.emplace("seccompProfile", Json{{"type", "RuntimeDefault"}});
  for (const std::string& secret : options_.image_pull_secrets) {
    if (Find(At(spec, "imagePullSecrets"), "name", secret).is_null()) {
      spec["imagePullSecrets"].push_back({{"name", secret}});
    }
  }
  const Json metadata = {{"name", name},
                         {"labels", {{kJobLabel, files.job}, {kRoleLabel, kFilesRole}}},
                         {"annotations", {{kMainContainerAnnotation, kFilesRole}}}};
  return Json{{"metadata", metadata}, {"spec", spec}};
}

}  // namespace paceline::kube
