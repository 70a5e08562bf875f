#include "sim/cluster.h"

#include "core/coordinator/coordinator.h"
#include "core/server/server.h"
#include "core/spec/job_spec.h"
#include "core/worker/worker.h"
#include "tools/planning/budget_planner.h"

namespace paceline::sim {
namespace {

constexpr const char* kCoordinatorAddress = "coordinator";
constexpr Duration kLongestLaunch = 300ms;
constexpr Duration kLongestRestart = 4s;
constexpr Duration kGrace = 30s;

}  // namespace

Cluster::Cluster(World& world, const Job& job, Network& network, Disk& disk, Trainers& trainers)
    : world_(world),
      job_(job),
      network_(network),
      disk_(disk),
      trainers_(trainers),
      file_(job.file()),
      hosts_(world.random().Between(1, kMaxHosts)),
      reuses_addresses_(world.random().Chance(0.5)) {
  StartMissing(kLongestLaunch);
}

Cluster::~Cluster() { disk_.Unmount(); }

void Cluster::Replace(const Process& process) {
  const Place place{process.role(), process.identity().index};
  if (place.second >= Replicas(place.first)) KillFrozenSurplusLater();
  const auto holder = places_.find(place);
  if (holder == places_.end() || holder->second != &process) return;
  places_.erase(holder);
  StartLater(place, kLongestRestart);
}

void Cluster::Scale(uint32_t workers) {
  file_.mutable_spec()->mutable_workers()->set_replicas(static_cast<int32_t>(workers));
  for (const auto& [place, process] : places_) {
    if (place.second >= Replicas(place.first)) process->Terminate();
  }
  KillFrozenSurplusLater();
  StartMissing(kLongestLaunch);
}

// Nothing replaces a surplus worker, so a supervisor kills one that is too frozen to leave.
void Cluster::KillFrozenSurplusLater() {
  world_.After(kGrace, [this] {
    for (Process* process : Living()) {
      const bool surplus = process->identity().index >= Replicas(process->role());
      if (surplus && process->frozen()) process->Kill();
    }
  });
}

void Cluster::Relaunch() {
  stopping_ = false;
  for (const auto& [place, process] : places_) process->Kill();
  job_.Rearrange(*file_.mutable_spec(), world_.random());
  world_.Trace("the job is launched again: {}", file_.spec().ShortDebugString());
  StartMissing(kLongestLaunch);
}

void Cluster::StopAndRelaunch() {
  Process* process = coordinator();
  if (process == nullptr) return;
  stopping_ = true;
  process->Post([process] { static_cast<Coordinator&>(process->node()).Stop(); });
}

std::vector<Process*> Cluster::Living() const {
  std::vector<Process*> living;
  for (const auto& process : processes_) {
    if (process->alive()) living.push_back(process.get());
  }
  return living;
}

bool Cluster::IsInPlace(const Process& process) const {
  const auto holder = places_.find({process.role(), process.identity().index});
  return process.alive() && holder != places_.end() && holder->second == &process &&
         process.identity().index < Replicas(process.role());
}

Process* Cluster::coordinator() const {
  const auto found = places_.find({pb::ROLE_COORDINATOR, 0});
  return found != places_.end() && found->second->alive() ? found->second : nullptr;
}

void Cluster::StartMissing(Duration within) {
  for (const pb::Role role : {pb::ROLE_COORDINATOR, pb::ROLE_PS, pb::ROLE_WORKER}) {
    for (uint32_t index = 0; index < Replicas(role); ++index) StartLater({role, index}, within);
  }
}

void Cluster::StartLater(Place place, Duration within) {
  world_.After(world_.random().Lapse(1ms, within), [this, place] {
    if (place.second < Replicas(place.first) && !places_.contains(place)) Start(place);
  });
}

void Cluster::Start(Place place) {
  const auto [role, index] = place;
  Identity identity{.role = role, .index = index, .instance = world_.random().Bits() | 1};
  identity.endpoints.set_grpc(role == pb::ROLE_COORDINATOR ? kCoordinatorAddress
                              : reuses_addresses_          ? ProcessName(role, index)
                                                           : fmt::format(":{}", processes_.size()));
  // The disk is on host 0.
  const uint32_t host = role == pb::ROLE_COORDINATOR ? 0 : world_.random().Between(0, hosts_ - 1);
  identity.node = std::to_string(host);
  Process& process = *processes_.emplace_back(
      std::make_unique<Process>(world_, network_, disk_.shared_files(), std::move(identity), host,
                                std::bind_front(&Cluster::OnExit, this)));
  places_[place] = &process;
  network_.Listen(process);
  if (role != pb::ROLE_COORDINATOR) {
    process.SetHeartbeat([this, &process] { SendHeartbeat(process); });
  }
  process.Run(MakeNode(process));
}

void Cluster::SendHeartbeat(const Process& member) {
  Process* process = coordinator();
  if (process == nullptr || !network_.Connects(member, *process)) return;
  world_.Count("heartbeats for a held loop");
  process->Post([process, &from = member.identity()] {
    static_cast<Coordinator&>(process->node()).OnHeartbeat(from.role, from.index, from.instance);
  });
}

std::unique_ptr<Node> Cluster::MakeNode(Process& process) {
  pb::Endpoints coordinator;
  coordinator.set_grpc(kCoordinatorAddress);
  if (process.role() == pb::ROLE_PS) {
    return std::make_unique<Server>(process, process.identity(), coordinator);
  }
  if (process.role() == pb::ROLE_WORKER) {
    return std::make_unique<Worker>(process, trainers_.HostFor(process), process.identity(),
                                    coordinator);
  }
  absl::StatusOr<JobDirectory> directory =
      JobDirectory::Open(disk_.Mount(process), kRoot, file_, process.identity().instance);
  if (directory.ok()) {
    return std::make_unique<Coordinator>(process, *std::move(directory),
                                         std::make_unique<BudgetPlanner>(/*memory_bytes=*/0),
                                         /*host=*/"", job_.grid_rules());
  }
  world_.Fail("the job cannot be resumed: {}", std::string(directory.status().message()));
  return nullptr;
}

void Cluster::OnExit(Process& process, std::optional<ExitStatus> status) {
  const Place place{process.role(), process.identity().index};
  const auto holder = places_.find(place);
  if (holder == places_.end() || holder->second != &process) return;
  places_.erase(holder);
  if (process.role() == pb::ROLE_COORDINATOR) {
    disk_.Unmount();
    // One that was asked to stop exits with an error if it has had to give its checkpoint up.
    if (status && status != kExitInterrupted && !process.gave_up()) outcome_ = status;
    if (stopping_) return Relaunch();
  } else if (status == kExitBadInput) {
    world_.Fail("{} was refused", process.name());
  }
  StartLater(place, kLongestRestart);
}

uint32_t Cluster::Replicas(pb::Role role) const {
  if (role == pb::ROLE_COORDINATOR) return 1;
  return role == pb::ROLE_PS ? ServerCount(spec()) : spec().workers().replicas();
}

}  // namespace paceline::sim
