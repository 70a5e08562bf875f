#include "services/worker/service.h"

#include <fmt/core.h>
#include <sys/socket.h>

#include <csignal>
#include <map>
#include <memory>
#include <utility>

#include "core/status_macros.h"
#include "core/worker/worker.h"
#include "io/posix/child.h"
#include "services/host/host.h"
#include "services/worker/costs.h"
#include "trainer/channel.h"

namespace paceline {
namespace {

// A worker whose trainers are child processes.
class WorkerProcess final : private TrainerHost {
 public:
  WorkerProcess(Host& host, const pb::Endpoints& coordinator, std::string log_directory)
      : host_(host),
        log_directory_(std::move(log_directory)),
        worker_(host, *this, host.identity(), coordinator) {}

  ExitStatus Run() { return host_.Run(worker_); }

 private:
  struct Running {
    uint32_t index = 0;
    std::unique_ptr<Child> process;
  };

  absl::StatusOr<LinkId> Start(uint32_t index, const pb::Workers& spec) override {
    auto [ours, theirs] = SocketPair(SOCK_STREAM);
    Child::Options options{
        .command = {spec.command().begin(), spec.command().end()},
        .environment = {{trainer::kSocketVariable, std::to_string(theirs.get())},
                        {kTokenVariable, std::nullopt},
                        {"PYTHONUNBUFFERED", "1"},
                        // Or each trainer would go through a set in another order.
                        {"PYTHONHASHSEED", "0"}},
        .inherit = theirs.get()};
    if (options.command.empty()) options.command = {executable_, "trainer"};
    // Left to detect the cores, these libraries would give other bits on another machine.
    for (const char* name : {"OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"}) {
      options.environment[name] = std::to_string(spec.threads());
    }
    if (!log_directory_.empty()) {
      options.log_path =
          fmt::format("{}/{}.log", log_directory_, ProcessName(pb::ROLE_TRAINER, index));
    }

    const LinkId link = host_.network().Adopt(std::move(ours));
    auto process = Child::Start(host_.loop(), options,
                                [this, link](const Child::Exit& exit) { OnExit(link, exit); });
    if (!process.ok()) {
      host_.Close(link);
      return process.status();
    }
    running_[link] = {index, *std::move(process)};
    Announce();
    return link;
  }

  void Kill(LinkId trainer) override {
    if (const auto found = running_.find(trainer); found != running_.end()) {
      found->second.process->Signal(SIGKILL);
    }
  }

  pb::Costs MeasureCosts() override { return paceline::MeasureCosts(); }

  // The exit is the signal, not the socket's end, which a forked child may be holding open.
  void OnExit(LinkId link, const Child::Exit& exit) {
    host_.network().Drain(link);
    host_.Close(link);
    running_.erase(link);
    Announce();
    worker_.OnTrainerExit(link, {exit.status, exit.Describe()});
  }

  void Announce() {
    std::vector<pb::Pulse::Trainer> trainers;
    for (const auto& [link, running] : running_) {
      trainers.emplace_back().set_index(running.index);
      trainers.back().set_pid(running.process->pid());
    }
    host_.SetTrainers(std::move(trainers));
  }

  Host& host_;
  std::string log_directory_;
  std::string executable_ = OwnExecutable();
  Worker worker_;
  std::map<LinkId, Running> running_;
};

}  // namespace

absl::StatusOr<ExitStatus> RunWorker(const MemberOptions& options,
                                     const std::string& log_directory) {
  ASSIGN_OR_RETURN(const pb::Endpoints coordinator, CoordinatorEndpoints(options.coordinator));
  ASSIGN_OR_RETURN(const auto host, Host::Create(pb::ROLE_WORKER, options.index, options));
  RETURN_IF_ERROR(host->Listen());
  return WorkerProcess(*host, coordinator, log_directory).Run();
}

}  // namespace paceline
