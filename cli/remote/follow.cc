#include "cli/remote/follow.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <map>
#include <thread>
#include <utility>
#include <vector>

#include "cli/remote/chief_prints.h"
#include "core/base/printable.h"
#include "core/base/status_macros.h"

namespace paceline {
namespace {

constexpr auto kFollowInterval = std::chrono::seconds(1);
// Beside the chief's, whose successor has to be looked for.
constexpr uint32_t kOtherLogsAtATime = 3;
constexpr uint32_t kUsualTail = 1000;

// False once nobody reads it, as after `| head`.
bool Show(const std::string& text) {
  const std::string printable = PrintableLines(text);
  std::fwrite(printable.data(), 1, printable.size(), stdout);
  return std::fflush(stdout) == 0;
}

ApiRequest LogRequest(const std::string& name, const char* route, const LogQuery& query) {
  ApiRequest request{.job = name,
                     .route = route,
                     .query = {{"role", query.role}, {"index", std::to_string(query.index)}}};
  if (query.lines) request.query["tailLines"] = std::to_string(*query.lines);
  return request;
}

class PrintFollower {
 public:
  PrintFollower(ApiClient& api, std::string name) : api_(api), name_(std::move(name)) {}

  void Poll(uint32_t workers) {
    const std::vector<uint32_t> chiefs = prints_.chiefs();
    for (const uint32_t worker : chiefs) Read(worker);
    for (uint32_t i = 0; i < std::min(workers, kOtherLogsAtATime); ++i) {
      const uint32_t worker = turn_++ % workers;
      if (std::ranges::count(chiefs, worker) == 0) Read(worker);
    }
  }

  void Finish(uint32_t workers) {
    for (const uint32_t worker : prints_.chiefs()) ReadAll(worker);
    for (uint32_t worker = 0; worker < workers; ++worker) ReadAll(worker);
  }

 private:
  // Returns whether there was anything. The job matters more than its prints, so no error counts.
  bool Read(uint32_t worker) {
    if (is_denied_) return false;
    ApiRequest request = LogRequest(name_, "/logs/follow", {"worker", worker});
    request.query["after"] = cursors_[worker];
    const absl::StatusOr<kube::Json> news = api_.CallForJson(request);
    is_denied_ = absl::IsPermissionDenied(news.status());
    if (is_denied_) {
      fmt::print(stderr, "warning: no prints are shown, since {}\n",
                 Printable(std::string(news.status().message())));
    }
    if (!news.ok()) return false;
    cursors_[worker] = kube::TextAt(*news, "next");
    const std::string text = kube::TextAt(*news, "text");
    Show(prints_.Take(worker, kube::TextAt(*news, "pod"), text));
    return !text.empty();
  }

  void ReadAll(uint32_t worker) {
    while (Read(worker)) {
    }
  }

  ApiClient& api_;
  std::string name_;
  ChiefPrints prints_;
  std::map<uint32_t, std::string> cursors_;
  uint32_t turn_ = 0;
  bool is_denied_ = false;
};

std::string LineOf(const kube::Json& status) {
  std::string line =
      fmt::format("{:<10} step {}", kube::TextAt(status, "state"), ProgressOf(status));
  if (const kube::Json& loss = kube::At(status, "loss"); loss.is_number()) {
    line += fmt::format("  loss {:.4g}", loss.get<double>());
  }
  const std::string message = kube::TextAt(status, "message");
  return message.empty() ? line : line + "  " + message;
}

}  // namespace

std::string ProgressOf(const kube::Json& status) {
  const auto steps = kube::IntegerAt(status, "steps");
  return fmt::format("{}{}", kube::IntegerAt(status, "step").value_or(0),
                     steps ? fmt::format("/{}", *steps) : "");
}

absl::StatusOr<kube::Json> FollowJob(ApiClient& api, const std::string& name) {
  PrintFollower prints(api, name);
  for (std::string said;; std::this_thread::sleep_for(kFollowInterval)) {
    ASSIGN_OR_RETURN(const std::string text, api.CallPatiently({.job = name}));
    const kube::Json job = kube::ParseJson(text);
    const kube::Json& status = kube::At(job, "status");
    const std::string state = kube::TextAt(status, "state");
    const bool ended = state == "Succeeded" || state == "Failed";
    if (const kube::Json& workers = kube::At(job, "spec", "workers");
        !kube::At(workers, "command").empty()) {
      const auto count = static_cast<uint32_t>(kube::IntegerAt(workers, "replicas").value_or(1));
      ended ? prints.Finish(count) : prints.Poll(count);
    }
    if (const std::string line = LineOf(status);
        !state.empty() && std::exchange(said, line) != line) {
      fmt::print(stderr, "{}\n", PrintableLines(line));
    }
    if (ended) return status;
  }
}

absl::Status PrintLog(ApiClient& api, const std::string& name, const LogQuery& query) {
  if (!query.follows) {
    ASSIGN_OR_RETURN(const std::string text, api.Call(LogRequest(name, "/logs", query)));
    Show(text);
    return absl::OkStatus();
  }
  ApiRequest request = LogRequest(name, "/logs/follow", query);
  request.query.try_emplace("tailLines", std::to_string(kUsualTail));
  // Only a server that has answered once is worth waiting for.
  for (absl::StatusOr<std::string> answer = api.Call(request);;
       answer = api.CallPatiently(request)) {
    RETURN_IF_ERROR(answer.status());
    const kube::Json news = kube::ParseJson(*answer);
    if (!Show(kube::TextAt(news, "text")) || kube::At(news, "ended") == true) break;
    request.query["after"] = kube::TextAt(news, "next");
    std::this_thread::sleep_for(kFollowInterval);
  }
  return absl::OkStatus();
}

}  // namespace paceline
