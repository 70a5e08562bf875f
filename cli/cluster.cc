#include "cli/cluster.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <memory>
#include <vector>

#include "core/base/printable.h"
#include "core/base/status_macros.h"
#include "operator/kube/json.h"

namespace paceline {
namespace {

using kube::At;
using kube::IntegerAt;
using kube::Json;
using kube::TextAt;

absl::StatusOr<Json> CallOnce(const ClusterAddress& cluster, const ApiRequest& request) {
  ASSIGN_OR_RETURN(const std::unique_ptr<ApiClient> api, ApiClient::Open(cluster));
  return api->CallForJson(request);
}

void PrintTable(const Json& jobs) {
  using Row = std::array<std::string, 7>;
  std::vector<Row> rows = {
      {"NAMESPACE", "NAME", "STATE", "STEP", "WORKERS", "RESTARTS", "CREATED"}};
  for (const Json& job : jobs) {
    const Json& status = At(job, "status");
    rows.push_back({TextAt(job, "metadata", "namespace"), TextAt(job, "metadata", "name"),
                    TextAt(status, "state"), ProgressOf(status),
                    std::to_string(IntegerAt(status, "workers").value_or(0)),
                    std::to_string(IntegerAt(status, "restarts").value_or(0)),
                    TextAt(job, "metadata", "creationTimestamp")});
  }
  std::array<size_t, Row().size()> widths{};
  for (const Row& row : rows) {
    for (size_t i = 0; i + 1 < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size() + 3);
  }
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) fmt::print("{:<{}}", Printable(row[i]), widths[i]);
    fmt::print("\n");
  }
}

}  // namespace

absl::StatusOr<ExitStatus> ListJobs(const ClusterAddress& cluster, bool all_namespaces, bool json) {
  ASSIGN_OR_RETURN(const std::unique_ptr<ApiClient> api, ApiClient::Open(cluster));
  Json jobs = Json::array();
  std::string next;
  do {
    ASSIGN_OR_RETURN(const Json page, api->CallForJson({.query = {{"continue", next}},
                                                        .all_namespaces = all_namespaces}));
    for (const Json& job : At(page, "items")) jobs.push_back(job);
    next = TextAt(page, "continue");
  } while (!next.empty());
  json ? fmt::print("{}\n", PrintableJson(kube::Dump({{"items", jobs}}, 2))) : PrintTable(jobs);
  return kExitSucceeded;
}

absl::StatusOr<ExitStatus> PrintJobStatus(const ClusterAddress& cluster, const std::string& name) {
  ASSIGN_OR_RETURN(const Json job, CallOnce(cluster, {.job = name}));
  const Json& status = At(job, "status");
  fmt::print("{}\n", PrintableJson(kube::Dump(status.is_null() ? Json::object() : status, 2)));
  return kExitSucceeded;
}

absl::StatusOr<ExitStatus> PrintLogs(const ClusterAddress& cluster, const std::string& name,
                                     const LogQuery& query) {
  ASSIGN_OR_RETURN(const std::unique_ptr<ApiClient> api, ApiClient::Open(cluster));
  RETURN_IF_ERROR(PrintLog(*api, name, query));
  return kExitSucceeded;
}

absl::StatusOr<ExitStatus> SetWorkers(const ClusterAddress& cluster, const std::string& name,
                                      uint32_t workers) {
  const std::string body = kube::Dump({{"workers", workers}});
  RETURN_IF_ERROR(
      CallOnce(cluster, {.method = "POST", .job = name, .route = "/scale", .body = body}).status());
  fmt::print("Asked for {} workers.\n", workers);
  return kExitSucceeded;
}

absl::StatusOr<ExitStatus> SetSuspended(const ClusterAddress& cluster, const std::string& name,
                                        bool suspended) {
  RETURN_IF_ERROR(CallOnce(cluster, {"POST", name, suspended ? "/suspend" : "/resume"}).status());
  fmt::print("{} {}.\n", suspended ? "Suspending" : "Resuming", name);
  return kExitSucceeded;
}

absl::StatusOr<ExitStatus> DeleteJob(const ClusterAddress& cluster, const std::string& name) {
  RETURN_IF_ERROR(CallOnce(cluster, {"DELETE", name}).status());
  fmt::print("Deleted {}.\n", name);
  return kExitSucceeded;
}

}  // namespace paceline
