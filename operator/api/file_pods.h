// Reaches a job's files on its claim, through a small pod that mounts the claim and runs
// `paceline files`. Any thread may call it.
//
// A pod's name and token follow from the key, so all who have the same key share one pod. It ends
// when it is idle, and the operator then deletes it.
#pragma once

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "io/token.h"
#include "operator/kube/client.h"

namespace paceline::kube {

// A job's directory on a claim, and what a pod needs to get there.
struct ClaimedFiles {
  std::string ns;
  std::string job;
  std::string claim;
  std::string image;  // Ours, of the job's release. Empty if that is unknown, or too old.
  Json pod_spec = Json::object();  // Its imagePullSecrets and the like.
};

class FilePods {
 public:
  struct Options {
    Token key;
    std::string image;  // In place of the job's, unless empty.
    std::vector<std::string> image_pull_secrets;
    // The host and port at which this process reaches a pod that runs.
    std::function<absl::StatusOr<std::string>(const Json& pod)> address_of;
    std::function<void(const std::string& path)> on_created;
  };

  FilePods(Client& client, Options options) : client_(client), options_(std::move(options)) {}

  // A request of pod/file_server.h. Unavailable, with the cause, until the pod answers.
  absl::StatusOr<std::string> Call(const ClaimedFiles& files, const std::string& method,
                                   const std::string& target);

 private:
  absl::StatusOr<Json> RunningPod(const ClaimedFiles& files, const Token& token, bool writes);
  [[nodiscard]] absl::StatusOr<Json> MakePod(const ClaimedFiles& files, const std::string& name,
                                             bool writes) const;

  Client& client_;
  Options options_;
};

}  // namespace paceline::kube
