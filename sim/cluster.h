// The supervisor of a run, in the part of `paceline run` or Kubernetes: starts the job's processes
// in any order, and starts again whichever dies, until a coordinator exits with the job's result.
// It keeps the one promise that the protocol needs: two coordinators are never alive at once.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "sim/disk.h"
#include "sim/job.h"
#include "sim/network.h"
#include "sim/trainer.h"

namespace paceline::sim {

inline constexpr uint32_t kMaxHosts = 4;

class Cluster {
 public:
  Cluster(World& world, const Job& job, Network& network, Disk& disk, Trainers& trainers);
  ~Cluster();

  // Starts another in the place of a server or worker that is still alive.
  void Replace(const Process& process);
  void Scale(uint32_t workers);
  // Each resumes the job with other numbers of processes: after killing them all, or after asking
  // the coordinator to stop.
  void Relaunch();
  void StopAndRelaunch();

  // Those that were replaced are among them.
  [[nodiscard]] std::vector<Process*> Living() const;
  // Whether it is alive, and has been neither replaced nor scaled away.
  [[nodiscard]] bool IsInPlace(const Process& process) const;
  // Null unless it is alive.
  [[nodiscard]] Process* coordinator() const;
  [[nodiscard]] const pb::JobSpec& spec() const { return file_.spec(); }
  [[nodiscard]] std::optional<ExitStatus> outcome() const { return outcome_; }

 private:
  using Place = std::pair<pb::Role, uint32_t>;

  void KillFrozenSurplusLater();
  void StartMissing(Duration within);
  void StartLater(Place place, Duration within);
  void Start(Place place);
  void SendHeartbeat(const Process& member);
  std::unique_ptr<Node> MakeNode(Process& process);
  void OnExit(Process& process, std::optional<ExitStatus> status);
  [[nodiscard]] uint32_t Replicas(pb::Role role) const;

  World& world_;
  const Job& job_;
  Network& network_;
  Disk& disk_;
  Trainers& trainers_;
  pb::TrainingJob file_;
  uint32_t hosts_;
  // As in Kubernetes, where whoever dials a dead server may reach its replacement.
  bool reuses_addresses_;

  std::vector<std::unique_ptr<Process>> processes_;
  std::map<Place, Process*> places_;
  bool stopping_ = false;
  std::optional<ExitStatus> outcome_;
};

}  // namespace paceline::sim
