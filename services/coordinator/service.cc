#include "services/coordinator/service.h"

#include <fmt/core.h>
#include <unistd.h>

#include <optional>
#include <thread>
#include <tuple>
#include <utility>

#include "core/coordinator/coordinator.h"
#include "core/status_macros.h"
#include "io/posix/disk.h"
#include "services/coordinator/api.h"
#include "services/host/host.h"

namespace paceline {
namespace {

constexpr int kNiceness = 10;

// The lock fences the directory: an old coordinator that could still write to it still has it. One
// that has just been killed gets a moment to let go.
absl::StatusOr<Fd> LockDirectory(const std::string& out) {
  const Time deadline = EventLoop::Now() + std::chrono::seconds(3);
  do {
    absl::StatusOr<Fd> lock = LockFile(out + "/.coordinator.lock");
    if (!absl::IsAlreadyExists(lock.status())) return lock;
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  } while (EventLoop::Now() < deadline);
  return absl::AlreadyExistsError(
      fmt::format("another coordinator is using {}: end it, or use another directory", out));
}

}  // namespace

absl::StatusOr<ExitStatus> RunCoordinator(const HostOptions& options, const pb::TrainingJob& job,
                                          const std::string& out) {
  // No step waits for the coordinator, so on a shared host its checkpoints should give way.
  std::ignore = nice(kNiceness);
  Disk disk;
  Fd lock;
  ASSIGN_OR_RETURN(const auto host, Host::Create(pb::ROLE_COORDINATOR, 0, options));
  if (host->encrypted() && job.spec().transport() != pb::TRANSPORT_GRPC) {
    return absl::InvalidArgumentError("only gRPC is encrypted: TLS needs `transport: grpc`");
  }
  RETURN_IF_ERROR(disk.MakeDirectory(out));
  ASSIGN_OR_RETURN(lock, LockDirectory(out));
  ASSIGN_OR_RETURN(JobDirectory directory, JobDirectory::Open(disk, out, job, RandomId()));

  Coordinator coordinator(*host, std::move(directory));
  const OnCoordinator on_coordinator = [&host = *host, &coordinator](auto work) {
    host.Post([&coordinator, work = std::move(work)] { work(coordinator); });
  };
  RETURN_IF_ERROR(host->Listen(CoordinatorApi(on_coordinator, host->token())));
  return host->Run(coordinator);
}

}  // namespace paceline
