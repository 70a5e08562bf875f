// The kinds of object that the operator touches, and their paths.
#pragma once

#include <string>
#include <string_view>

#include "io/http/url.h"

namespace paceline::kube {

struct Resource {
  const char* api_version;
  const char* kind;
  const char* plural;

  // Of one object or, without `name`, of all in the namespace or, without that, in the cluster.
  [[nodiscard]] std::string Path(std::string_view ns = "", std::string_view name = "") const {
    std::string path = std::string_view(api_version) == "v1" ? "/api/" : "/apis/";
    path += api_version;
    if (!ns.empty()) path += "/namespaces/" + PercentEncode(ns);
    path += std::string("/") + plural;
    if (!name.empty()) path += "/" + PercentEncode(name);
    return path;
  }
};

inline constexpr Resource kJobs{"paceline.dev/v1alpha1", "TrainingJob", "trainingjobs"};
inline constexpr Resource kPods{"v1", "Pod", "pods"};
inline constexpr Resource kServices{"v1", "Service", "services"};
inline constexpr Resource kSecrets{"v1", "Secret", "secrets"};
inline constexpr Resource kClaims{"v1", "PersistentVolumeClaim", "persistentvolumeclaims"};
inline constexpr Resource kConfigMaps{"v1", "ConfigMap", "configmaps"};
inline constexpr Resource kQuotas{"v1", "ResourceQuota", "resourcequotas"};
inline constexpr Resource kNetworkPolicies{"networking.k8s.io/v1", "NetworkPolicy",
                                           "networkpolicies"};
inline constexpr Resource kDisruptionBudgets{"policy/v1", "PodDisruptionBudget",
                                             "poddisruptionbudgets"};
inline constexpr Resource kVolcanoGroups{"scheduling.volcano.sh/v1beta1", "PodGroup", "podgroups"};
inline constexpr Resource kCoschedulingGroups{"scheduling.x-k8s.io/v1alpha1", "PodGroup",
                                              "podgroups"};
inline constexpr Resource kEvents{"v1", "Event", "events"};
inline constexpr Resource kLeases{"coordination.k8s.io/v1", "Lease", "leases"};
inline constexpr Resource kTokenReviews{"authentication.k8s.io/v1", "TokenReview", "tokenreviews"};
inline constexpr Resource kAccessReviews{"authorization.k8s.io/v1", "SubjectAccessReview",
                                         "subjectaccessreviews"};

}  // namespace paceline::kube
