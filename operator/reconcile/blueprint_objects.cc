// A job's objects other than its pods.
#include "absl/strings/str_join.h"
#include "operator/reconcile/blueprint.h"

namespace paceline::kube {

Json Blueprint::MakeSecret(Json entries) const {
  Json metadata = Metadata("");
  // The operator cannot read a Secret, so it could not tell what one that is there already holds.
  metadata.erase("name");
  metadata["generateName"] = object_name_ + "-";
  return {{"metadata", metadata}, {"immutable", true}, {"stringData", std::move(entries)}};
}

Json Blueprint::MakeClaim() const {
  const pb::StorageSpec& storage = spec_.storage();
  const std::string& kind =
      storage.has_storage_class_name() ? storage.storage_class_name() : defaults_.storage_class;
  Json spec = {{"accessModes", {"ReadWriteOnce"}},
               {"resources", {{"requests", {{"storage", ClaimSize()}}}}}};
  if (!kind.empty()) spec["storageClassName"] = kind;
  Json metadata = Metadata(object_name_);
  metadata["annotations"] = {
      {kImageAnnotation, defaults_.image},
      {kPullSecretsAnnotation, absl::StrJoin(defaults_.image_pull_secrets, ",")}};
  if (job_.retains_claim) metadata.erase("ownerReferences");
  return {{"metadata", metadata}, {"spec", spec}};
}

std::vector<Manifest> Blueprint::Manifests(int32_t min_available) const {
  std::vector<Manifest> manifests;
  const auto add = [&](const Resource& resource, Json spec) {
    manifests.push_back({&resource, {{"metadata", Metadata(object_name_)}, {"spec", spec}}});
  };
  if (defaults_.network_policy) add(kNetworkPolicies, MakeNetworkPolicy());
  add(kServices, MakeService());
  // Kubernetes would take the job's scale, which counts only workers, for `maxUnavailable`'s total.
  add(kDisruptionBudgets, {{"selector", {{"matchLabels", Labels()}}},
                           {"minAvailable", min_available},
                           {"unhealthyPodEvictionPolicy", "AlwaysAllow"}});
  if (const Resource* kind = gang_.group_kind()) {
    std::map<pb::Role, Json> pods;
    for (const auto& [role, size] : gang_.sizes) pods[role] = MakePod({role, 0}, "");
    add(*kind, gang_.GroupSpec(pods));
  }
  return manifests;
}

Json Blueprint::MakeService() const {
  const auto port = [](const char* name, int number) {
    return Json{{"name", name}, {"port", number}};
  };
  return {{"clusterIP", "None"},
          {"ipFamilyPolicy", "PreferDualStack"},
          {"publishNotReadyAddresses", true},
          {"selector", Labels()},
          {"ports", {port("grpc", kGrpcPort), port("http", kHttpPort)}}};
}

Json Blueprint::MakeNetworkPolicy() const {
  const auto selector = [](const Json& labels) { return Json{{"matchLabels", labels}}; };
  const auto only = [](int port) { return Json::array({{{"port", port}}}); };
  const Json operators = {
      {"namespaceSelector", selector({{"kubernetes.io/metadata.name", defaults_.operator_ns}})},
      {"podSelector", selector({{"app.kubernetes.io/name", "paceline"},
                                {"app.kubernetes.io/component", "operator"}})}};
  // NCCL listens on ports that the kernel chooses.
  Json ingress = {{{"from", Json::array({{{"podSelector", selector(Labels())}}})}},
                  {{"from", Json::array({operators})}, {"ports", only(kGrpcPort)}}};
  // A rule with no peers would admit everyone.
  if (const Json peers = ParseJson(defaults_.metrics_from); !peers.empty()) {
    ingress.push_back({{"from", peers}, {"ports", only(kHttpPort)}});
  }
  // What leaves a pod is not limited, so it reaches a store or a package index.
  return {{"podSelector", selector(Labels())}, {"policyTypes", {"Ingress"}}, {"ingress", ingress}};
}

Json Blueprint::Labels() const { return {{kJobLabel, job_.key.name}, {kUidLabel, job_.uid}}; }

Json Blueprint::Metadata(const std::string& name) const {
  return {{"name", name},
          {"namespace", job_.key.ns},
          {"labels", Labels()},
          {"ownerReferences", job_.OwnerReferences()}};
}

}  // namespace paceline::kube
