#include "operator/pod/file_server.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <functional>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "core/base/status_macros.h"
#include "core/checkpoint/file_names.h"
#include "core/checkpoint/foreign_files.h"
#include "io/http/server.h"
#include "io/posix/disk.h"
#include "io/posix/event_loop.h"
#include "io/posix/socket.h"
#include "io/tls/authority.h"
#include "io/token.h"
#include "operator/kube/json.h"
#include "operator/pod/results.h"

namespace paceline::kube {
namespace {

// The pod keeps its volume from other nodes, and its claim from being deleted.
constexpr Duration kLongestIdleness = std::chrono::minutes(1);
constexpr auto kLongestTransfer = std::chrono::minutes(10);

// Whatever else is in the directory stays, and the directory with it.
absl::Status DeleteJobIn(Disk& disk, const std::string& directory) {
  if (!HoldsAJob(disk, directory)) return absl::NotFoundError("the claim has no files of that job");
  constexpr std::array<absl::string_view, 8> kNames = {
      kCheckpointsName, kEventsName, kModelName,  kProfilesName,
      kReportName,      kResultName, kLedgerName, kTensorBoardName};
  ASSIGN_OR_RETURN(const std::vector<std::string> names, disk.List(directory));
  for (const std::string& name : names) {
    const bool is_ours = name.starts_with(".coordinator") || name == "job.partial" ||
                         std::ranges::count(kNames, absl::StripSuffix(name, ".partial")) > 0;
    if (is_ours) RETURN_IF_ERROR(disk.Remove(directory + "/" + name));
  }
  RETURN_IF_ERROR(
      disk.Remove(JobStatePath(directory)));  // Last, so that another attempt finds a job.
  rmdir(directory.c_str());
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<ExitStatus> ServeFiles(const std::string& directory, uint16_t port) {
  EventLoop loop;
  bool stopped = false;
  const TerminationSignals signals(loop, [&](int /*signal*/) { stopped = true; });
  ASSIGN_OR_RETURN(const Token token, Token::Load(""));
  Disk disk;
  StoredResults results(disk, directory);
  std::atomic<Time> idle_since = EventLoop::Now();

  // These block the server's thread, on which nothing else depends.
  using Answer = std::function<absl::StatusOr<std::string>(const HttpRequest&)>;
  const auto route = [&](const char* method, const char* path, const Answer& answer) {
    return HttpServer::Route{
        method, path, [&, answer](const HttpRequest& request, const HttpServer::Respond& respond) {
          if (!token.Authorizes(request.authorization)) return respond(JsonError(401, "no token"));
          idle_since = EventLoop::Now() + kLongestTransfer;
          absl::StatusOr<std::string> body = answer(request);
          idle_since = EventLoop::Now();
          if (body.ok()) return respond({200, "application/octet-stream", *std::move(body)});
          respond(JsonError(absl::IsNotFound(body.status()) ? 404 : 500,
                            std::string(body.status().message())));
        }};
  };
  const auto list = [&](const HttpRequest& /*request*/) -> absl::StatusOr<std::string> {
    ASSIGN_OR_RETURN(const Results::Sizes sizes, results.List());
    return Dump(sizes);
  };
  const auto read_piece = [&](const HttpRequest& request) -> absl::StatusOr<std::string> {
    uint64_t offset = 0;
    if (!absl::SimpleAtoi(absl::StripPrefix(request.query, "offset="), &offset)) {
      return absl::InvalidArgumentError("the query must be offset=N");
    }
    return results.Read(request.wildcards[0], offset);
  };
  const auto erase = [&](const HttpRequest& /*request*/) -> absl::StatusOr<std::string> {
    RETURN_IF_ERROR(DeleteJobIn(disk, directory));
    return "";
  };

  const TlsKeys keys = Authority::OfJob(token).Issue({kJobServerName});
  ASSIGN_OR_RETURN(
      const auto server,
      HttpServer::Start({.host = HostToListenOn("::"),
                         .port = port,
                         .certificate = keys.certificate,
                         .key = keys.key,
                         .admits_plain = [](bool /*from_loopback*/) { return false; },
                         .handler_timeout = kLongestTransfer,
                         .write_timeout = kLongestTransfer},
                        {route("GET", "/files", list), route("GET", "/files/*", read_piece),
                         route("DELETE", "/files", erase)}));
  while (!stopped && EventLoop::Now() < idle_since.load() + kLongestIdleness) {
    loop.RunOnce(EventLoop::Now() + std::chrono::seconds(1));
  }
  return kExitSucceeded;
}

}  // namespace paceline::kube
