#include "cli/remote/kube_session.h"

#include <fmt/core.h>

#include <chrono>
#include <optional>
#include <utility>

#include "cli/help.h"
#include "core/base/status_macros.h"

namespace paceline {
namespace {

// Long enough for a piece of an upload over a slow line.
constexpr Duration kKubeCallTimeout = std::chrono::seconds(60);

// The first call gets those that are at hand, since a plugin may ask its user to log in.
kube::Client::Options ClientOptions(const ClusterAddress& cluster, const kube::Credentials& first) {
  auto load = [cluster, at_hand = std::optional(first)]() mutable {
    if (!at_hand) return kube::LoadCredentials(cluster.kubeconfig, cluster.context);
    return absl::StatusOr<kube::Credentials>(*std::exchange(at_hand, std::nullopt));
  };
  return {.credentials = std::move(load), .timeout = kKubeCallTimeout};
}

}  // namespace

absl::StatusOr<std::unique_ptr<KubeSession>> KubeSession::Open(const ClusterAddress& cluster) {
  const absl::StatusOr<kube::Credentials> credentials =
      kube::LoadCredentials(cluster.kubeconfig, cluster.context);
  RETURN_IF_ERROR(WithAdvice(credentials.status(),
                             "Give a kubeconfig that kubectl can use, or the job API's URL with "
                             "--server. `paceline submit --help` shows both"));
  return std::make_unique<KubeSession>(cluster, *credentials);
}

KubeSession::KubeSession(const ClusterAddress& cluster, const kube::Credentials& credentials)
    : ns_(cluster.ns.empty() ? credentials.home : cluster.ns),
      client_(ClientOptions(cluster, credentials)),
      caller_(kube::Caller::Direct(client_)),
      file_pods_(client_,
                 {.key = Token::Generate(),
                  .image = cluster.reader_image,
                  .address_of = std::bind_front(&KubeSession::AddressOf, this),
                  .on_created = [this](const std::string& path) { made_pods_.push_back(path); }}) {}

KubeSession::~KubeSession() {
  for (const std::string& path : made_pods_) client_.Delete(path).IgnoreError();
}

kube::JobCall KubeSession::CallOn(const std::string& job) {
  return {client_, caller_, file_pods_, ns_, job};
}

absl::StatusOr<std::unique_ptr<kube::PortForward>> KubeSession::Forward(
    uint16_t local_port, const std::function<absl::StatusOr<std::string>()>& find_pod) {
  using Target = kube::PortForward::Target;
  return kube::PortForward::Start(local_port, [this, find_pod]() -> absl::StatusOr<Target> {
    ASSIGN_OR_RETURN(const std::string pod, find_pod());
    ASSIGN_OR_RETURN(const kube::Credentials credentials, client_.CurrentCredentials());
    return Target{credentials.server, credentials.token, kube::kPods.Path(ns_, pod),
                  kube::kHttpPort};
  });
}

absl::StatusOr<std::string> KubeSession::AddressOf(const kube::Json& pod) {
  const std::string name = kube::TextAt(pod, "metadata", "name");
  if (std::exchange(forwarded_pod_, name) != name || !forward_) {
    ASSIGN_OR_RETURN(forward_, Forward(0, [name] { return std::string(name); }));
  }
  RETURN_IF_ERROR(forward_->TakeFailure());
  return fmt::format("127.0.0.1:{}", forward_->port());
}

}  // namespace paceline
