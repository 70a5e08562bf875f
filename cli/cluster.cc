#include "cli/cluster.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "cli/help.h"
#include "core/base/printable.h"
#include "core/base/status_macros.h"
#include "core/spec/json.h"
#include "core/spec/limits.h"
#include "core/spec/text.h"
#include "io/http/client.h"
#include "io/http/url.h"
#include "io/posix/disk.h"
#include "io/posix/socket.h"
#include "io/tls/encryption.h"
#include "operator/kube/json.h"

namespace paceline {
namespace {

using kube::At;
using kube::IntegerAt;
using kube::Json;
using kube::TextAt;

constexpr auto kFollowInterval = std::chrono::seconds(1);
constexpr std::string_view kHowToReach = "`paceline submit --help` shows how to reach the API";
constexpr int kMaxFailedPolls = 120;  // Enough for the API server to be restarted.

// By the time the server refuses a request in plain text, its token has crossed the network.
absl::Status CheckIsPrivate(const std::string& url) {
  ASSIGN_OR_RETURN(const std::optional<pb::Encryption> setting, EncryptionFromEnvironment());
  if (!url.starts_with("http://") || setting == pb::ENCRYPTION_NONE || IsLoopback(HostOf(url))) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      fmt::format("{} would get your token unencrypted. Use https://, or on a network that you "
                  "trust set {}=none. {}",
                  url, kEncryptionVariable, kHowToReach));
}

class ApiClient {
 public:
  static absl::StatusOr<ApiClient> Open(const ClusterAddress& cluster) {
    if (cluster.server.empty()) {
      return absl::InvalidArgumentError(fmt::format(
          "give the job API's URL with --server, or set {}. {}", kServerVariable, kHowToReach));
    }
    ApiClient client;
    if (!cluster.token_file.empty()) {
      ASSIGN_OR_RETURN(client.token_, ReadInput(cluster.token_file, kMaxSpecBytes));
    } else if (const char* token = std::getenv(kApiTokenVariable)) {
      client.token_ = token;
    } else {
      return absl::InvalidArgumentError(fmt::format(
          "give a Kubernetes token with --token-file, or set {}. `kubectl create token` makes one",
          kApiTokenVariable));
    }
    absl::StripAsciiWhitespace(&client.token_);
    RETURN_IF_ERROR(CheckIsPrivate(cluster.server));
    HttpClient::Options options{.url = cluster.server};
    const char* authority = cluster.tls_authority_file.empty() ? std::getenv(kApiAuthorityVariable)
                                                               : cluster.tls_authority_file.c_str();
    if (authority != nullptr) {
      ASSIGN_OR_RETURN(options.authority, ReadInput(authority, kMaxSpecBytes));
    }
    ASSIGN_OR_RETURN(client.http_, HttpClient::Create(options));
    return client;
  }

  absl::StatusOr<std::string> Call(const char* method, const std::string& target,
                                   const std::string& body = "") const {
    absl::StatusOr<HttpClient::Reply> answer =
        http_->Send({.method = method, .target = target, .token = token_, .body = body});
    RETURN_IF_ERROR(WithAdvice(answer.status(), kHowToReach));
    HttpClient::Reply& reply = *answer;
    if (reply.status / 100 == 2) return std::move(reply.body);
    const std::string reason = TextAt(kube::ParseJson(reply.body), "error");
    return absl::Status(
        reply.status >= 500 ? absl::StatusCode::kUnavailable : absl::StatusCode::kInvalidArgument,
        reason.empty() ? fmt::format("the server answered {}", reply.status) : reason);
  }

  absl::StatusOr<Json> Get(const std::string& target) const {
    ASSIGN_OR_RETURN(const std::string text, Call("GET", target));
    Json json = kube::ParseJson(text);
    if (!json.is_object()) return absl::InvalidArgumentError("the server is not the job API");
    return json;
  }

 private:
  std::shared_ptr<HttpClient> http_;
  std::string token_;
};

absl::StatusOr<std::string> UrlSegment(const std::string& name) {
  if (spec::IsDnsLabel(name)) return "/" + name;
  return absl::InvalidArgumentError(spec::Quote(name) + " cannot name a namespace or a job");
}

absl::StatusOr<std::string> JobsPath(const ClusterAddress& cluster) {
  ASSIGN_OR_RETURN(const std::string ns, UrlSegment(cluster.ns.empty() ? "default" : cluster.ns));
  return "/v1/namespaces" + ns + "/jobs";
}

absl::StatusOr<std::string> CallOnJob(const ClusterAddress& cluster, const char* method,
                                      const std::string& name, const std::string& suffix = "",
                                      const std::string& body = "") {
  ASSIGN_OR_RETURN(const std::string jobs, JobsPath(cluster));
  ASSIGN_OR_RETURN(const std::string job, UrlSegment(name));
  ASSIGN_OR_RETURN(const ApiClient client, ApiClient::Open(cluster));
  return client.Call(method, jobs + job + suffix, body);
}

std::string ProgressOf(const Json& status) {
  const auto steps = IntegerAt(status, "steps");
  return fmt::format("{}{}", IntegerAt(status, "step").value_or(0),
                     steps ? fmt::format("/{}", *steps) : "");
}

absl::StatusOr<ExitStatus> Follow(const ClusterAddress& cluster, const std::string& name) {
  std::string said;
  for (int failures = 0;; std::this_thread::sleep_for(kFollowInterval)) {
    const absl::StatusOr<std::string> job = CallOnJob(cluster, "GET", name);
    const bool away = absl::IsUnavailable(job.status()) || absl::IsDeadlineExceeded(job.status());
    if (away && ++failures < kMaxFailedPolls) continue;
    RETURN_IF_ERROR(job.status());
    failures = 0;
    const Json status = At(kube::ParseJson(*job), "status");
    const std::string state = TextAt(status, "state");
    const std::string line =
        fmt::format("{:<10} step {}  {}", state, ProgressOf(status), TextAt(status, "message"));
    if (!state.empty() && std::exchange(said, line) != line) {
      fmt::print(stderr, "{}\n", PrintableLines(line));
    }
    if (state == "Failed") return kExitFailed;
    if (state != "Succeeded") continue;
    fmt::print("sha256 {}\n", TextAt(status, "weightsDigest"));
    return kExitSucceeded;
  }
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

absl::StatusOr<ExitStatus> SubmitJob(ClusterAddress cluster, const JobFile& file, bool wait) {
  const pb::TrainingJob& job = file.job;
  if (cluster.ns.empty()) cluster.ns = job.metadata().namespace_();
  ASSIGN_OR_RETURN(const std::string jobs, JobsPath(cluster));
  ASSIGN_OR_RETURN(const ApiClient client, ApiClient::Open(cluster));
  RETURN_IF_ERROR(client.Call("POST", jobs, ToJson(job)).status());
  fmt::print("Submitted {}.\n", job.metadata().name());
  std::fflush(stdout);
  for (const std::string& object : file.other_objects) {
    fmt::print(stderr, "{} is not a job, and was not submitted; `kubectl apply` creates it.\n",
               object);
  }
  return wait ? Follow(cluster, job.metadata().name()) : kExitSucceeded;
}

absl::StatusOr<ExitStatus> ListJobs(const ClusterAddress& cluster, bool all_namespaces, bool json) {
  ASSIGN_OR_RETURN(const std::string path, all_namespaces ? "/v1/jobs" : JobsPath(cluster));
  ASSIGN_OR_RETURN(const ApiClient client, ApiClient::Open(cluster));
  Json jobs = Json::array();
  std::string next;
  do {
    ASSIGN_OR_RETURN(const Json page, client.Get(path + "?continue=" + PercentEncode(next)));
    for (const Json& job : At(page, "items")) jobs.push_back(job);
    next = TextAt(page, "continue");
  } while (!next.empty());
  json ? fmt::print("{}\n", PrintableJson(kube::Dump({{"items", jobs}}, 2))) : PrintTable(jobs);
  return kExitSucceeded;
}

absl::StatusOr<ExitStatus> PrintJobStatus(const ClusterAddress& cluster, const std::string& name) {
  ASSIGN_OR_RETURN(const std::string job, CallOnJob(cluster, "GET", name));
  const Json status = At(kube::ParseJson(job), "status");
  fmt::print("{}\n", PrintableJson(kube::Dump(status.is_null() ? Json::object() : status, 2)));
  return kExitSucceeded;
}

absl::StatusOr<ExitStatus> PrintLogs(const ClusterAddress& cluster, const std::string& name,
                                     const LogQuery& query) {
  const std::string route =
      fmt::format("/logs?role={}&index={}{}", PercentEncode(query.role), query.index,
                  query.lines ? fmt::format("&tailLines={}", *query.lines) : "");
  ASSIGN_OR_RETURN(const std::string text, CallOnJob(cluster, "GET", name, route));
  fmt::print("{}", PrintableLines(text));
  return kExitSucceeded;
}

absl::StatusOr<ExitStatus> SetWorkers(const ClusterAddress& cluster, const std::string& name,
                                      uint32_t workers) {
  const std::string body = kube::Dump({{"workers", workers}});
  RETURN_IF_ERROR(CallOnJob(cluster, "POST", name, "/scale", body).status());
  fmt::print("Asked for {} workers.\n", workers);
  return kExitSucceeded;
}

absl::StatusOr<ExitStatus> SetSuspended(const ClusterAddress& cluster, const std::string& name,
                                        bool suspended) {
  RETURN_IF_ERROR(CallOnJob(cluster, "POST", name, suspended ? "/suspend" : "/resume").status());
  fmt::print("{} {}.\n", suspended ? "Suspending" : "Resuming", name);
  return kExitSucceeded;
}

absl::StatusOr<ExitStatus> DeleteJob(const ClusterAddress& cluster, const std::string& name) {
  RETURN_IF_ERROR(CallOnJob(cluster, "DELETE", name).status());
  fmt::print("Deleted {}.\n", name);
  return kExitSucceeded;
}

}  // namespace paceline
