// What each route of the REST job API does. The calls block, and any thread may make them.
//
// They act with the operator's own rights, so each first checks that the caller has the same. The
// commands also make them by themselves, with a user's kubeconfig.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "operator/api/access.h"
#include "operator/api/file_pods.h"
#include "operator/kube/client.h"
#include "operator/reconcile/objects.h"

namespace paceline::kube {

struct JobCall {
  Client& client;
  const Caller& caller;
  FilePods& file_pods;
  // DNS labels, or empty if the route has none.
  std::string ns;
  std::string name;
  std::string item;                          // A further segment of the path.
  std::map<std::string, std::string> query;  // Only what the route takes.
  std::string body;
};

struct JobRoute {
  const char* method;
  const char* path;
  absl::StatusOr<Json> (*serve)(const JobCall&);  // A string is plain text, and binary is bytes.
  int success = 200;
  std::vector<std::string> query;
};

std::span<const JobRoute> JobRoutes();

std::string QueryText(const JobCall& call, const char* name, const char* usual);
absl::StatusOr<int> QueryNumber(const JobCall& call, const char* name, int least, int most,
                                int usual);
// In the call's namespace. The newest come first, and those that are being deleted last.
absl::StatusOr<std::vector<Json>> ListLabelled(const JobCall& call, const Resource& resource,
                                               const std::map<std::string, std::string>& labels);
absl::StatusOr<std::vector<Json>> PodsAt(const JobCall& call, const std::string& job_uid,
                                         Place place);

}  // namespace paceline::kube
