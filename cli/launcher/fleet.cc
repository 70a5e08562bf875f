#include "cli/launcher/fleet.h"

#include <fmt/format.h>

#include <csignal>
#include <cstdlib>
#include <vector>

#include "core/base/status_macros.h"
#include "core/runtime/identity.h"
#include "core/spec/json.h"
#include "io/posix/socket.h"
#include "io/tls/encryption.h"
#include "io/token.h"
#include "services/page/live_page.h"

namespace paceline {
namespace {

constexpr const char* kLoopback = "127.0.0.1";
constexpr mode_t kPrivate = 0600;
constexpr mode_t kPublic = 0644;

std::string Entry(pb::Role role, uint32_t index, pid_t pid, const pb::Endpoints* endpoints) {
  const auto address = [&](const std::string& (pb::Endpoints::*field)() const) {
    return endpoints == nullptr ? "null" : fmt::format("\"{}\"", (endpoints->*field)());
  };
  return fmt::format(R"({{"role": "{}", "index": {}, "pid": {}, "http": {}, "grpc": {}}})",
                     RoleName(role), index, pid, address(&pb::Endpoints::http),
                     address(&pb::Endpoints::grpc));
}

}  // namespace

absl::StatusOr<std::unique_ptr<Fleet>> Fleet::Create(EventLoop& loop, const pb::TrainingJob& job,
                                                     uint32_t servers, LockedDirectory& out) {
  RETURN_IF_ERROR(out.MakeDirectory(LogsPath(out.root())));
  RETURN_IF_ERROR(out.Publish(SpecPath(out.root()), ToJson(job) + "\n", kPublic));
  const Token token = Token::Generate();
  RETURN_IF_ERROR(out.Publish(SecretPath(out.root()), token.text(), kPrivate));

  setenv(kEncryptionVariable, EncryptionWord(job.spec().encryption()).c_str(), /*replace=*/1);

  std::unique_ptr<Fleet> fleet(new Fleet(loop, out));
  ASSIGN_OR_RETURN(fleet->grpc_port_, ReservePort(kLoopback));
  ASSIGN_OR_RETURN(fleet->http_port_, ReservePort(kLoopback));
  // In the fragment, which a browser sends to nobody.
  fleet->page_address_ = fmt::format("http://{}:{}/#token={}", kLoopback, PortOf(fleet->http_port_),
                                     PageToken(token).text());
  fleet->Add({pb::ROLE_COORDINATOR, 0},
             {"--file=" + SpecPath(out.lasting_root()), "--out=" + out.root(), "--reuse-ports",
              fmt::format("--grpc-port={}", PortOf(fleet->grpc_port_)),
              fmt::format("--http-port={}", PortOf(fleet->http_port_))});
  for (uint32_t i = 0; i < servers; ++i) {
    fleet->AddMember({pb::ROLE_PS, i});
  }
  fleet->trainers_per_worker_ = job.spec().workers().trainers();
  fleet->SetWorkers(job.spec().workers().replicas());
  fleet->Publish();
  return fleet;
}

Fleet::~Fleet() {
  for (const auto& [place, member] : members_) member.process.Signal(SIGKILL);
  members_.clear();
  Publish();
}

void Fleet::SetWorkers(uint32_t count) {
  for (uint32_t i = count; i < workers_; ++i) {
    Supervised& worker = members_.at({pb::ROLE_WORKER, i}).process;
    worker.StartAt(kNever);
    worker.Signal(SIGTERM);
  }
  for (uint32_t i = workers_; i < count; ++i) {
    AddMember({pb::ROLE_WORKER, i}, {"--logs=" + LogsPath(out_.lasting_root()),
                                     fmt::format("--first-gpu={}", i * trainers_per_worker_)});
    Supervised& worker = members_.at({pb::ROLE_WORKER, i}).process;
    if (!worker.running()) worker.StartAt({});
  }
  workers_ = count;
}

bool Fleet::IsSurplus(Place place) const {
  return place.first == pb::ROLE_WORKER && place.second >= workers_;
}

void Fleet::Publish() {
  std::vector<std::string> entries;
  for (const auto& [place, member] : members_) {
    const Supervised& process = member.process;
    if (!process.listening()) continue;
    entries.push_back(
        Entry(place.first, place.second, process.pid(), &process.pulse().status().endpoints()));
    for (const pb::Pulse::Trainer& trainer : process.pulse().trainers()) {
      entries.push_back(Entry(pb::ROLE_TRAINER, trainer.index(), trainer.pid(), nullptr));
    }
  }
  const std::string text = fmt::format("[{}]\n", fmt::join(entries, ",\n "));
  // A disk in trouble is the coordinator's to report, and this is tried again at the next event.
  if (text != published_ && out_.Publish(ProcessesPath(out_.root()), text, kPublic).ok()) {
    published_ = text;
  }
}

void Fleet::Add(Place place, std::vector<std::string> flags) {
  flags.insert(flags.begin(), {executable_, std::string(RoleName(place.first)),
                               "--token-file=" + SecretPath(out_.lasting_root())});
  members_.try_emplace(place, loop_, std::move(flags),
                       fmt::format("{}/{}.log", LogsPath(out_.lasting_root()),
                                   ProcessName(place.first, place.second)));
}

void Fleet::AddMember(Place place, std::vector<std::string> flags) {
  flags.push_back(fmt::format("--index={}", place.second));
  flags.push_back(fmt::format("--coordinator={}:{}", kLoopback, PortOf(grpc_port_)));
  Add(place, std::move(flags));
}

}  // namespace paceline
