#include "operator/api/access.h"

#include <fmt/core.h>

#include "absl/strings/match.h"
#include "core/base/status_macros.h"
#include "operator/kube/resources.h"

namespace paceline::kube {
namespace {

// If the review itself is refused, that is the operator's trouble and not the caller's.
absl::StatusOr<Json> Review(Client& client, const Resource& kind, const Json& spec) {
  const absl::StatusOr<Json> review = client.Create(kind.Path(), {{"spec", spec}});
  if (review.ok()) return At(*review, "status");
  return absl::UnavailableError("cannot check the caller: " +
                                std::string(review.status().message()));
}

}  // namespace

absl::StatusOr<Caller> Caller::Authenticate(Client& client, const std::string& header) {
  constexpr absl::string_view kScheme = "Bearer ";
  if (!absl::StartsWithIgnoreCase(header, kScheme) || header.size() == kScheme.size()) {
    return absl::UnauthenticatedError("send a Kubernetes token as `Authorization: Bearer <token>`");
  }
  ASSIGN_OR_RETURN(const Json verdict,
                   Review(client, kTokenReviews, {{"token", header.substr(kScheme.size())}}));
  if (At(verdict, "authenticated") != true || !At(verdict, "user").is_object()) {
    return absl::UnauthenticatedError("the cluster does not accept this token; has it expired?");
  }
  return Caller(client, At(verdict, "user"));
}

absl::Status Caller::Require(const Right& right) const {
  if (is_direct()) return absl::OkStatus();
  const Json attributes = {
      {"verb", right.verb},         {"group", right.resource == kJobs.plural ? "paceline.dev" : ""},
      {"resource", right.resource}, {"subresource", right.subresource},
      {"namespace", right.ns},      {"name", right.name}};
  ASSIGN_OR_RETURN(const bool allowed, IsAllowed("resourceAttributes", attributes));
  if (allowed) return absl::OkStatus();
  return absl::PermissionDeniedError(
      fmt::format("{} may not {} {}{}{} in {}", name(), right.verb, right.resource,
                  right.subresource.empty() ? "" : "/", right.subresource,
                  right.ns.empty() ? "all namespaces" : "the namespace " + right.ns));
}

absl::Status Caller::RequirePath(const std::string& path) const {
  ASSIGN_OR_RETURN(const bool allowed,
                   IsAllowed("nonResourceAttributes", {{"verb", "get"}, {"path", path}}));
  if (allowed) return absl::OkStatus();
  return absl::PermissionDeniedError(fmt::format("{} may not get {}", name(), path));
}

absl::StatusOr<bool> Caller::IsAllowed(const char* kind, const Json& attributes) const {
  ASSIGN_OR_RETURN(const Json verdict, Review(client_, kAccessReviews,
                                              {{"user", name()},
                                               {"uid", TextAt(user_, "uid")},
                                               {"groups", At(user_, "groups")},
                                               {"extra", At(user_, "extra")},
                                               {kind, attributes}}));
  return At(verdict, "allowed") == true;
}

}  // namespace paceline::kube
