// Decides what to do about one job: a pure function of what is known.
//
// The status is the operator's only memory. It is written first, and only if the job is still the
// version that was read; the actions follow. So whatever a deletion would lose is already recorded,
// and a pass that is repeated, or made on old knowledge, changes nothing twice.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "operator/reconcile/blueprint.h"
#include "operator/reconcile/objects.h"
#include "proto/status.pb.h"

namespace paceline::kube {

using Pods = std::vector<std::shared_ptr<const Pod>>;

struct Action {
  enum class Kind {
    kSetUp,  // Creates the Secret, the claim and then the Service, which stands for all three.
    kCreatePod,
    kDeletePod,
    kReleasePod,  // Removes kOutcomeFinalizer.
    kDeleteJob,
  };

  Kind kind;
  Place place;
  std::string name;
  std::string uid;
};

// The API server's last word on creating something. It is not asked again before `retry_at`.
struct Refusal {
  absl::Status status;
  absl::Time retry_at;
};

// What the coordinator's present pod says.
struct Hearing {
  std::optional<pb::Status> status;
  bool silent = false;  // It has been asked several times in vain.
};

struct Situation {
  const Job* job = nullptr;                              // Null once it is deleted.
  const absl::StatusOr<Blueprint>* blueprint = nullptr;  // Given if the job is unfinished.
  Pods pods;  // All that are labelled with its name, an earlier job's included.
  bool set_up = false;
  Hearing coordinator;
  std::map<pb::Role, Refusal> refusals;  // Those of kSetUp count as the coordinator's.
  absl::Time now;
};

struct Event {
  bool warning = false;
  std::string reason;
  std::string message;
};

struct Decision {
  std::optional<pb::TrainingJobStatus> status;  // If it should be written now.
  std::vector<Event> events;                    // Only with a status.
  std::vector<Action> actions;
  absl::Time wake_at = absl::InfiniteFuture();  // Even if nothing happens.
};

Decision Reconcile(const Situation& situation);

}  // namespace paceline::kube
