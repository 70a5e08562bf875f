#include "services/coordinator/service.h"

#include <fmt/core.h>
#include <sys/socket.h>

#include <algorithm>
#include <fstream>
#include <iterator>
#include <memory>
#include <optional>
#include <thread>
#include <utility>

#include "core/base/status_macros.h"
#include "core/base/utf8.h"
#include "core/checkpoint/foreign_files.h"
#include "core/coordinator/coordinator.h"
#include "core/spec/json.h"
#include "io/posix/fenced_directory.h"
#include "io/s3/anywhere.h"
#include "io/s3/stored_job.h"
#include "services/coordinator/api.h"
#include "services/host/host.h"
#include "services/page/live_page.h"
#include "tools/planning/budget_planner.h"

namespace paceline {
namespace {

// A pod's containers share 12 KiB for their last words. A success that is cut short would be
// missed, so it takes less.
constexpr size_t kExitReportBytes = 2048;
constexpr size_t kSuccessReportBytes = 1024;

absl::StatusOr<std::unique_ptr<FencedDirectory>> TakeDirectory(
    const std::string& out, const FencedDirectory::Tenure& tenure, Duration patience) {
  const Time deadline = EventLoop::Now() + patience;
  do {
    auto taken = FencedDirectory::Take(out, tenure, {LedgerPath(out), EventsPath(out)});
    if (!absl::IsAlreadyExists(taken.status())) return taken;
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  } while (EventLoop::Now() < deadline);
  return absl::AlreadyExistsError(
      fmt::format("another coordinator is using {}: end it, or use another directory", out));
}

// A job's files, in a directory that this coordinator has taken and in any bucket that it has.
struct JobFiles {
  std::unique_ptr<FencedDirectory> directory;
  std::unique_ptr<FileSystem> stored;
  std::optional<Anywhere> all;  // Also for an initFrom that is a URL.

  absl::StatusOr<JobDirectory> Open(const CoordinatorOptions& options, uint64_t epoch,
                                    const pb::TrainingJob& job) {
    const std::string& out = options.out;
    const FencedDirectory::Tenure tenure{options.owner, epoch};
    Disk disk;
    RETURN_IF_ERROR(CheckNoForeignFiles(disk, out));
    RETURN_IF_ERROR(CheckStorage(out, job.spec()));
    RETURN_IF_ERROR(disk.MakeDirectory(out));
    ASSIGN_OR_RETURN(directory, TakeDirectory(out, tenure, FromSeconds(options.lock_wait_seconds)));
    if (job.spec().storage().has_url()) {
      ASSIGN_OR_RETURN(stored, TakeStoredJob(*directory, out, job.spec(), tenure));
    }
    return JobDirectory::Open(all.emplace(stored ? *stored : *directory), out, job, RandomId());
  }
};

// The last status, cut to what Kubernetes keeps of a container's last words.
std::string ExitReport(const Coordinator& coordinator) {
  pb::Status status;
  coordinator.Describe(status);
  status.clear_warnings();
  status.clear_waiting();
  status.clear_news();
  status.clear_memory_needs();
  while (!status.metrics().empty() && ToJson(status).size() > kSuccessReportBytes) {
    status.mutable_metrics()->erase(status.mutable_metrics()->begin());
  }
  const std::string message = status.message();
  for (size_t bytes = kExitReportBytes; ToJson(status).size() > kExitReportBytes;
       bytes = bytes * 7 / 8) {
    status.set_message(Abridge(message, bytes));
  }
  return ToJson(status);
}

}  // namespace

absl::StatusOr<ExitStatus> RunCoordinator(const HostOptions& host_options,
                                          const CoordinatorOptions& options,
                                          const pb::TrainingJob& job) {
  const std::string& out = options.out;
  JobFiles files;  // Outlives the host.
  HostOptions settings = host_options;
  settings.encryption = job.spec().encryption();
  ASSIGN_OR_RETURN(const auto host, Host::Create(pb::ROLE_COORDINATOR, 0, std::move(settings)));
  absl::StatusOr<JobDirectory> directory = files.Open(options, host_options.epoch, job);
  if (absl::IsUnavailable(directory.status()) && job.spec().storage().has_url()) {
    // The store may be back for the coordinator that replaces this one.
    host->Log(Severity::kWarning, std::string(directory.status().message()));
    return kExitFailed;
  }
  RETURN_IF_ERROR(directory.status());

  Coordinator coordinator(*host, *std::move(directory),
                          std::make_unique<BudgetPlanner>(host->identity().memory_bytes),
                          host->identity().host);
  const OnCoordinator on_coordinator = [&host = *host, &coordinator](auto work) {
    host.Post([&coordinator, work = std::move(work)] { work(coordinator); });
  };
  Host::Extras extras = CoordinatorApi(on_coordinator, host->token());
  std::ranges::move(
      LivePageRoutes({.directory = out,
                      .trainers_per_worker = static_cast<uint32_t>(job.spec().workers().trainers()),
                      .job_token = host->token(),
                      .status = [&board = host->board()] { return board.status(); }}),
      std::back_inserter(extras.routes));
  RETURN_IF_ERROR(host->Listen(std::move(extras)));
  // Anything that a supervisor says on its socket asks for the whole job to stop.
  std::optional<Watch> supervisor;
  if (const int socket = host_options.pulse_fd; socket >= 0) {
    supervisor.emplace(host->loop(), socket, [&, socket](uint32_t /*events*/) {
      char request = 0;
      if (recv(socket, &request, 1, MSG_DONTWAIT) > 0) coordinator.Stop();
      supervisor.reset();
    });
  }
  const ExitStatus exit = host->Run(coordinator);
  if (!options.exit_report_file.empty()) {
    std::ofstream(options.exit_report_file) << ExitReport(coordinator);
  }
  return exit;
}

}  // namespace paceline
