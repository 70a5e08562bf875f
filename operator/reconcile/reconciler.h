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

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "operator/reconcile/blueprint.h"
#include "operator/reconcile/objects.h"
#include "proto/status.pb.h"

namespace paceline::kube {

using Pods = std::vector<std::shared_ptr<const Pod>>;

struct Action {
  enum class Kind {
    kDeletePod,
    kStopPod,     // Has its kubelet end it, so that it stays with its log.
    kOpenGate,    // Removes kGangGate.
    kReleasePod,  // Removes its `finalizers`.
    kEndGroup,    // Tells Kueue, on this pod, that its group will get no replacements.
    kPinPod,      // Gives it the job's `pins`.
    kOwnClaim,
    kDisownClaim,
    kShareClaim,  // Notes on it that it has the files of more jobs than it was made for.
    kDeleteJob,
  };

  Kind kind;
  Place place;
  std::string name;
  std::string uid;
  std::optional<int64_t> grace_seconds;  // For a deletion, in place of the pod's own.
  std::string pins;
};

// What is created, and refused, as a whole.
enum class Lot {
  kSetUp,    // All but pods. No pod is made before it.
  kGang,     // The pods that the job cannot run without.
  kWorkers,  // Those that come and go singly.
};

// The API server's last word on creating a lot. It is not asked again before `retry_at`.
struct Refusal {
  absl::Status status;  // ResourceExhausted if a quota is in the way.
  absl::Time retry_at;
  absl::Time since;
};

// What the coordinator's present pod says.
struct Hearing {
  std::optional<pb::Status> status;
  bool silent = false;  // It has been asked several times in vain.
};

// What is public of a job's token.
struct JobKeys {
  std::string secret_name;
  std::string authority;
};

struct Situation {
  const Job* job = nullptr;  // Null once it is deleted.
  // Of the job's spec or, if that has a `problem`, perhaps of an earlier one.
  const Blueprint* blueprint = nullptr;
  absl::Status problem;
  Pods pods;                            // All that have its name, an earlier job's included.
  std::shared_ptr<const Pod> departed;  // A coordinator's that is gone since the last pass.
  std::shared_ptr<const Child> claim;   // The one that the operator made.
  std::shared_ptr<const Child> borrowed_claim;  // One that it made for another job, and this names.
  std::optional<JobKeys> new_keys;              // That the status has yet to record.
  Hearing coordinator;
  // What a worker's requirements came to, or why that cannot be read, while the job has no pins.
  std::optional<absl::StatusOr<std::string>> pins;
  std::map<Lot, Refusal> refusals;
  absl::Time now;
};

struct Event {
  bool warning = false;
  std::string reason;
  std::string message;
};

struct SetUp {
  bool makes_keys = false;
  bool makes_claim = false;
  std::vector<Manifest> manifests;  // Whether or not they are there already.
};

struct NewPod {
  Place place;
  std::string name;
  Lot lot;
};

struct Decision {
  std::optional<pb::TrainingJobStatus> status;  // If it should be written now.
  std::vector<Event> events;                    // Only with a status.
  std::vector<Action> actions;
  std::optional<SetUp> set_up;
  std::vector<NewPod> new_pods;
  bool all_or_none = false;                     // Of the new pods.
  absl::Time wake_at = absl::InfiniteFuture();  // Even if nothing happens.
};

Decision Reconcile(const Situation& situation);

}  // namespace paceline::kube
