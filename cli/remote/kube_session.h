// A cluster, as the user's kubeconfig reaches it.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/remote/api_client.h"
#include "operator/api/job_calls.h"
#include "operator/kube/port_forward.h"

namespace paceline {

class KubeSession {
 public:
  static absl::StatusOr<std::unique_ptr<KubeSession>> Open(const ClusterAddress& cluster);
  KubeSession(const ClusterAddress& cluster, const kube::Credentials& credentials);
  KubeSession(const KubeSession&) = delete;
  KubeSession& operator=(const KubeSession&) = delete;
  // Deletes the pods that it has made to read files.
  ~KubeSession();

  // The one that was asked for, or else the context's.
  [[nodiscard]] const std::string& ns() const { return ns_; }
  kube::JobCall CallOn(const std::string& job);
  // To the HTTP port of whichever pod `find_pod` names at the time. It must end before this does.
  absl::StatusOr<std::unique_ptr<kube::PortForward>> Forward(
      uint16_t local_port, const std::function<absl::StatusOr<std::string>()>& find_pod);

 private:
  absl::StatusOr<std::string> AddressOf(const kube::Json& pod);

  std::string ns_;
  kube::Client client_;
  kube::Caller caller_;
  kube::FilePods file_pods_;
  std::vector<std::string> made_pods_;
  std::string forwarded_pod_;
  std::unique_ptr<kube::PortForward> forward_;
};

}  // namespace paceline
