// What each route of the REST job API does. The calls block, and any thread may make them.
//
// They act with the operator's own rights, so each first checks that the caller has the same.
#pragma once

#include <map>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "operator/api/access.h"
#include "operator/kube/client.h"

namespace paceline::kube {

struct JobCall {
  Client& client;
  const Caller& caller;
  // DNS labels, or empty if the route has none.
  std::string ns;
  std::string name;
  std::map<std::string, std::string> query;  // Only what the route takes.
  std::string body;
};

struct JobRoute {
  const char* method;
  const char* path;
  absl::StatusOr<Json> (*serve)(const JobCall&);  // A string is plain text.
  int success = 200;
  std::vector<std::string> query;
};

std::span<const JobRoute> JobRoutes();

}  // namespace paceline::kube
