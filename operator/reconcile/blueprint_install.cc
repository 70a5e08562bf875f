// Puts Paceline, the job's upload and its requirements into a pod, with init containers.
#include <fmt/core.h>

#include <string>
#include <utility>

#include "absl/strings/str_replace.h"
#include "operator/pod/layout.h"
#include "operator/reconcile/blueprint.h"
#include "operator/reconcile/gpus.h"
#include "operator/upload/pieces.h"

namespace paceline::kube {
namespace {

constexpr const char* kRootVolume = "paceline-root";
constexpr const char* kUploadVolume = "paceline-upload";
constexpr const char* kPinsVolume = "paceline-pins";

// Kubernetes would expand any $(NAME) in an argument.
std::string Literal(const char* flag, const std::string& value) {
  return fmt::format("--{}={}", flag, absl::StrReplaceAll(value, {{"$", "$$"}}));
}

Json MountOf(const char* volume, const char* path) {
  return {{"name", volume}, {"mountPath", path}};
}

Json Subset(const Json& object, std::initializer_list<const char*> keys) {
  Json subset = Json::object();
  for (const char* key : keys) {
    if (object.contains(key)) subset[key] = object[key];
  }
  return subset;
}

// A pod needs the most that any one container does, so the main one's figures add nothing to it,
// and satisfy whichever quota those satisfy. GPUs are left to the main one.
Json InitContainerLike(const Json& main, const char* name) {
  Json container = Subset(main, {"securityContext"});
  container["name"] = name;
  for (const char* kind : {"requests", "limits"}) {
    Json amounts = Subset(At(main, "resources", kind), {"cpu", "memory", "ephemeral-storage"});
    if (!amounts.empty()) container["resources"][kind] = std::move(amounts);
  }
  return container;
}

}  // namespace

bool Blueprint::Installs(pb::Role role) const {
  const bool uploads = role == pb::ROLE_WORKER && spec_.workers().has_upload();
  return is_portable_ && (uploads || ImageOf(role) != defaults_.image);
}

std::string Blueprint::ImageOf(pb::Role role) const {
  const Role& drawn = roles_.at(role);
  return TextAt(At(drawn.pod_template, "spec", "containers")[drawn.main], "image");
}

bool Blueprint::IsPinned(const pb::TrainingJobStatus& status) const {
  return status.has_pins() && status.pinned_image() == ImageOf(pb::ROLE_WORKER);
}

void Blueprint::AddInstallation(pb::Role role, Json& pod, Json& main) const {
  Json& spec = pod["spec"];
  const pb::Workers& workers = spec_.workers();
  const bool runs_program = role == pb::ROLE_WORKER && !workers.command().empty();
  spec["volumes"].push_back({{"name", kRootVolume}, {"emptyDir", Json::object()}});
  main["volumeMounts"].push_back(MountOf(kRootVolume, kPodRoot));

  Json install = InitContainerLike(main, kInstallContainer);
  install["image"] = defaults_.image;
  if (!defaults_.image_pull_policy.empty()) {
    install["imagePullPolicy"] = defaults_.image_pull_policy;
  }
  install["command"] = {"paceline"};
  install["args"] = {"install", "--report=/dev/termination-log"};
  install["volumeMounts"].push_back(MountOf(kRootVolume, kPodRoot));
  if (runs_program && workers.has_upload()) {
    Json sources;
    for (uint64_t i = 0; i < CountPieces(workers.upload().bytes()); ++i) {
      const Json item = {{"key", kUploadPieceKey}, {"path", std::to_string(i)}};
      sources.push_back(
          {{"secret",
            {{"name", PieceName(job_.key.name, job_.uid, i)}, {"items", Json::array({item})}}}});
    }
    spec["volumes"].push_back({{"name", kUploadVolume}, {"projected", {{"sources", sources}}}});
    install["volumeMounts"].push_back(MountOf(kUploadVolume, kUploadPath));
    install["args"].push_back(Literal("sha256", workers.upload().sha256()));
    main.emplace("workingDir", std::string(kPodRoot) + kWorkFolder);
  }
  Json containers = Json::array({install});
  for (const Json& given : At(spec, "initContainers")) containers.push_back(given);
  spec["initContainers"] = std::move(containers);
  if (runs_program && workers.has_requirements()) AddRequirements(pod, main);
}

// These have the main container's image, variables and volumes, so pip finds what it would there.
void Blueprint::AddRequirements(Json& pod, const Json& main) const {
  Json& spec = pod["spec"];
  if (IsPinned(job_.status)) pod["metadata"]["annotations"][kPinsAnnotation] = job_.status.pins();
  const std::string field = fmt::format("metadata.annotations['{}']", kPinsAnnotation);
  const Json item = {{"path", kPinsFile}, {"fieldRef", {{"fieldPath", field}}}};
  spec["volumes"].push_back(
      {{"name", kPinsVolume}, {"downwardAPI", {{"items", Json::array({item})}}}});
  for (const char* name : {kResolveContainer, kPinContainer}) {
    Json container = InitContainerLike(main, name);
    container.update(Subset(main, {"image", "imagePullPolicy", "env", "envFrom", "volumeMounts"}));
    container["workingDir"] = std::string(kPodRoot) + kWorkFolder;
    container["volumeMounts"].push_back(MountOf(kPinsVolume, kPinsPath));
    container["command"] = {kInstalledProgram};
    container["args"] = {"requirements", Literal("program", spec_.workers().command(0)),
                         Literal("requirement", spec_.workers().requirements())};
    if (std::string_view(name) == kPinContainer) container["args"].push_back("--await-pins");
    HideUnclaimedGpus(container);
    spec["initContainers"].push_back(std::move(container));
  }
}

void Blueprint::RunInstalled(pb::Role role, Json& main) const {
  main["command"] = {kInstalledProgram};
  if (role != pb::ROLE_WORKER || spec_.workers().command().empty()) return;
  main["args"].push_back(Literal("enter-image", spec_.workers().command(0)));
}

}  // namespace paceline::kube
