// Sees to it that a job which is to run has one pod in each place, or else holds nothing.
//
// The coordinator, the servers and the first `minWorkers` workers are the job's *gang*. Its pods
// are made together, and the job is *admitted* once all of them have nodes. Only then do other
// workers get pods. A gang that cannot be whole gives back what it has, so no two jobs can wait for
// each other.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "operator/reconcile/pod_actions.h"

namespace paceline::kube {

class Staffing {
 public:
  // `pods` are the job's own. All that may still run are of the blueprint's spec.
  Staffing(const Situation& situation, const Pods& pods, pb::TrainingJobStatus& status,
           Decision& decision);

  void Run();

  [[nodiscard]] const std::vector<Trouble>& troubles() const { return troubles_; }
  // Some pod has been told that the job is over, and the coordinator is about to say how.
  [[nodiscard]] bool dismissed() const { return dismissed_; }

 private:
  struct Seat {
    const Pod* pod = nullptr;  // The one that fills it.
    bool vacant = true;        // No other is in a successor's way.
    bool leaving = false;      // One that is being deleted may still run.
    std::string predecessors;
  };

  Seat Survey(Place place, const Pods& pods);
  // Deletes a pod that does not fill its place, when that is due. True if a successor may start.
  bool Retire(const Pod& pod);
  void DescribeStart(const Pod& pod);

  [[nodiscard]] bool IsInGang(Place place) const;
  [[nodiscard]] Lot LotOf(Place place) const;
  // Whether every seat of the gang has a node, the coordinator's aside unless `with_coordinator`.
  [[nodiscard]] bool IsPlaced(bool with_coordinator) const;
  // Since when the cluster has had no room for that place.
  [[nodiscard]] std::optional<absl::Time> BlockedSince(Place place) const;
  bool MustGiveUpAdmission();
  void Assemble();
  bool IsResting();
  void Replenish();
  void MakeRoomForGang(const Refusal& refusal);
  void Create(Place place);
  bool MayCreate(Lot lot);
  int32_t CountAvailable();

  const Situation& situation_;
  const Blueprint& blueprint_;
  const Pods& pods_;
  pb::TrainingJobStatus& status_;
  Decision& decision_;
  PodActions actions_;

  std::map<Place, Seat> seats_;
  std::vector<Trouble> troubles_;
  bool dismissed_ = false;
};

// Whether the pod exited because it was told that the job is over, a moment ago.
bool IsDismissed(const Pod& pod, PodActions& actions);

// The coordinator dismisses the others a moment before it exits, and they may take a moment to go.
inline constexpr absl::Duration kFarewell = absl::Seconds(10);

}  // namespace paceline::kube
