// Calls the job API's routes: at the operator, if its address is given, and otherwise in this
// process, with the user's kubeconfig. Both ways give the same answers.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "operator/kube/json.h"

namespace paceline {

inline constexpr const char* kServerVariable = "PACELINE_SERVER";
inline constexpr const char* kApiTokenVariable = "PACELINE_API_TOKEN";
inline constexpr const char* kApiAuthorityVariable = "PACELINE_API_CA";

struct ClusterAddress {
  std::string server;
  std::string ns;
  std::string token_file;
  std::string tls_authority_file;
  std::string kubeconfig;
  std::string context;
  // With a kubeconfig: for a pod that reads a claim, in place of the job's own.
  std::string reader_image;

  [[nodiscard]] bool names_kubeconfig() const { return !kubeconfig.empty() || !context.empty(); }
};

struct ApiRequest {
  const char* method = "GET";
  std::optional<std::string> job;  // Nothing for the namespace's jobs.
  std::string route;  // What follows the job's name, such as "/scale". A "*" stands for `item`.
  std::string item;
  std::map<std::string, std::string> query;
  std::string body;
  bool all_namespaces = false;
};

class ApiClient {
 public:
  static absl::StatusOr<std::unique_ptr<ApiClient>> Open(const ClusterAddress& cluster);
  virtual ~ApiClient() = default;

  // The body of the answer. Errors keep NotFound, AlreadyExists and PermissionDenied apart.
  absl::StatusOr<std::string> Call(const ApiRequest& request);
  absl::StatusOr<kube::Json> CallForJson(const ApiRequest& request);
  // For a request that may be repeated. Waits for a server or a pod that is not there yet, and says
  // what it waits for.
  absl::StatusOr<std::string> CallPatiently(const ApiRequest& request);

 protected:
  explicit ApiClient(std::string ns) : ns_(std::move(ns)) {}
  [[nodiscard]] const std::string& ns() const { return ns_; }

 private:
  virtual absl::StatusOr<std::string> Send(const ApiRequest& request) = 0;

  std::string ns_;
};

// Whether the same request may succeed later.
bool MayPass(const absl::Status& status);

}  // namespace paceline
