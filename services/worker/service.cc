#include "services/worker/service.h"

#include <memory>

#include "core/base/status_macros.h"
#include "core/worker/worker.h"
#include "services/host/host.h"
#include "services/worker/child_trainers.h"

namespace paceline {

absl::StatusOr<ExitStatus> RunWorker(const MemberOptions& options, const WorkerOptions& own) {
  ASSIGN_OR_RETURN(const pb::Endpoints coordinator, CoordinatorEndpoints(options.coordinator));
  Gpus gpus(own.first_gpu);  // Outlives the host, whose scrapes read it.
  ASSIGN_OR_RETURN(const auto host, Host::Create(pb::ROLE_WORKER, options.index, options));
  RETURN_IF_ERROR(host->Listen({.gpu_memory = [&gpus] { return gpus.Memory(); }}));
  std::unique_ptr<Worker> worker;
  ChildTrainers trainers(*host, gpus, own.log_directory, [&](LinkId link, const TrainerExit& exit) {
    worker->OnTrainerExit(link, exit);
  });
  worker = std::make_unique<Worker>(*host, trainers, host->identity(), coordinator);
  return host->Run(*worker, coordinator);
}

}  // namespace paceline
