#include "services/worker/child_trainers.h"

#include <fmt/core.h>
#include <pwd.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <utility>
#include <vector>

#include "core/base/status_macros.h"
#include "services/worker/costs.h"
#include "trainer/channel.h"

namespace paceline {
namespace {

// Containers are often run under a uid that their image does not know. PyTorch then fails to find
// the user's name, and libraries try to keep their caches in "/".
std::map<std::string, std::optional<std::string>> StandInForAccount() {
  std::map<std::string, std::optional<std::string>> variables;
  if (getpwuid(geteuid()) != nullptr) return variables;
  if (std::getenv("USER") == nullptr) variables["USER"] = "paceline";
  const char* home = std::getenv("HOME");
  if (home == nullptr || std::string_view(home) == "/") variables["HOME"] = "/tmp";
  return variables;
}

}  // namespace

ChildTrainers::ChildTrainers(Host& host, Gpus& gpus, std::string log_directory,
                             OnTrainerExit on_exit)
    : host_(host),
      gpus_(gpus),
      log_directory_(std::move(log_directory)),
      on_exit_(std::move(on_exit)) {}

absl::StatusOr<LinkId> ChildTrainers::Start(uint32_t index, const pb::JobSpec& spec) {
  ASSIGN_OR_RETURN(Gpus::Variables gpu_variables, gpus_.Assign(index, spec));
  const pb::Workers& workers = spec.workers();
  auto [ours, theirs] = SocketPair(SOCK_STREAM);
  Child::Options options{.command = {workers.command().begin(), workers.command().end()},
                         .environment = {{trainer::kSocketVariable, std::to_string(theirs.get())},
                                         {kTokenVariable, std::nullopt},
                                         {kGrpcCiphersVariable, std::nullopt},
                                         {"PYTHONUNBUFFERED", "1"},
                                         // Or each trainer would go through a set in another order.
                                         {"PYTHONHASHSEED", "0"}},
                         .inherit = theirs.get()};
  if (options.command.empty()) options.command = {executable_, "trainer"};
  // Left to detect the cores, these libraries would give other bits on another machine.
  for (const char* name : {"OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"}) {
    options.environment[name] = std::to_string(workers.threads());
  }
  options.environment.merge(gpu_variables);
  options.environment.merge(StandInForAccount());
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
  const StarvationGauge gauge((*process)->pid(), host_.Now());
  running_.emplace(link, Running{index, *std::move(process), gauge});
  Announce();
  return link;
}

void ChildTrainers::Kill(LinkId trainer) {
  if (const auto found = running_.find(trainer); found != running_.end()) {
    found->second.process->Signal(SIGKILL);
  }
}

bool ChildTrainers::IsStarved(LinkId trainer) {
  const auto found = running_.find(trainer);
  return found != running_.end() && found->second.gauge.IsStarved(host_.Now());
}

bool ChildTrainers::IsFrozen(LinkId trainer) {
  const auto found = running_.find(trainer);
  return found != running_.end() && found->second.gauge.IsFrozen(host_.Now());
}

pb::Costs ChildTrainers::MeasureCosts() { return paceline::MeasureCosts(); }

// The exit is the signal, not the socket's end, which a forked child may be holding open.
void ChildTrainers::OnExit(LinkId link, const Child::Exit& exit) {
  host_.network().Drain(link);
  host_.Close(link);
  running_.erase(link);
  Announce();
  on_exit_(link, {exit.status, exit.Describe()});
}

void ChildTrainers::Announce() {
  std::vector<pb::Pulse::Trainer> trainers;
  for (const auto& [link, running] : running_) {
    trainers.emplace_back().set_index(running.index);
    trainers.back().set_pid(running.process->pid());
  }
  host_.SetTrainers(std::move(trainers));
}

}  // namespace paceline
