#include "cli/remote/page.h"

#include <fmt/core.h>

#include <chrono>
#include <cstdio>
#include <memory>
#include <thread>
#include <vector>

#include "absl/strings/escaping.h"
#include "cli/remote/kube_session.h"
#include "core/base/status_macros.h"
#include "services/page/live_page.h"

namespace paceline {
namespace {

constexpr auto kTimeBetweenLooks = std::chrono::seconds(1);

absl::StatusOr<kube::Job> JobOf(const kube::JobCall& call) {
  ASSIGN_OR_RETURN(const kube::Json object, call.client.Get(kube::kJobs.Path(call.ns, call.name)));
  return kube::Job::Decode(object);
}

absl::StatusOr<Token> PageTokenOf(const kube::JobCall& call, const kube::Job& job) {
  ASSIGN_OR_RETURN(const kube::Json secret,
                   call.client.Get(kube::kSecrets.Path(call.ns, job.status.secret_name())));
  std::string token;
  if (!absl::Base64Unescape(kube::TextAt(secret, "data", "token"), &token) || token.empty()) {
    return absl::FailedPreconditionError("the job's Secret has no token");
  }
  return PageToken(Token(token));
}

absl::StatusOr<std::string> CoordinatorOf(const kube::JobCall& call, const std::string& job_uid) {
  ASSIGN_OR_RETURN(const std::vector<kube::Json> pods, kube::PodsAt(call, job_uid, kube::Place()));
  if (pods.empty()) return absl::UnavailableError("the job has no coordinator");
  return kube::TextAt(pods[0], "metadata", "name");
}

}  // namespace

absl::StatusOr<ExitStatus> ServeLivePage(const ClusterAddress& cluster, const std::string& name,
                                         uint16_t port) {
  ASSIGN_OR_RETURN(const std::unique_ptr<KubeSession> session, KubeSession::Open(cluster));
  const kube::JobCall call = session->CallOn(name);
  ASSIGN_OR_RETURN(kube::Job job, JobOf(call));
  ASSIGN_OR_RETURN(
      const std::unique_ptr<kube::PortForward> forward,
      session->Forward(port, [&call, uid = job.uid] { return CoordinatorOf(call, uid); }));
  bool announced = false;
  while (!job.finished()) {
    if (!announced && job.status.has_secret_name() && job.status.state() != "Starting") {
      ASSIGN_OR_RETURN(const Token token, PageTokenOf(call, job));
      fmt::print("Watch it at http://127.0.0.1:{}/#token={}\n", forward->port(), token.text());
      std::fflush(stdout);
      announced = true;
    }
    std::this_thread::sleep_for(kTimeBetweenLooks);
    // The page itself says when the coordinator is away.
    if (const absl::Status failure = forward->TakeFailure(); !MayPass(failure)) {
      RETURN_IF_ERROR(failure);
    }
    if (absl::StatusOr<kube::Job> news = JobOf(call); !MayPass(news.status())) {
      ASSIGN_OR_RETURN(job, std::move(news));
    }
  }
  fmt::print("{0} has ended. `paceline fetch {0} --out DIR` gets its report.\n", name);
  return kExitSucceeded;
}

}  // namespace paceline
