// What the operator keeps of a job and its objects: only what its decisions depend on.
#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "operator/kube/json.h"
#include "proto/job_status.pb.h"
#include "proto/protocol.pb.h"

namespace paceline::kube {

inline constexpr const char* kJobLabel = "paceline.dev/job";
inline constexpr const char* kUidLabel = "paceline.dev/uid";
inline constexpr const char* kRoleLabel = "paceline.dev/role";
inline constexpr const char* kIndexLabel = "paceline.dev/index";
inline constexpr const char* kMainContainerAnnotation = "kubectl.kubernetes.io/default-container";
inline constexpr const char* kSpecHashAnnotation = "paceline.dev/spec-hash";
inline constexpr const char* kTemplateHashAnnotation = "paceline.dev/template-hash";
inline constexpr const char* kAttemptAnnotation = "paceline.dev/attempt";
// On a worker: the versions of its requirements.
inline constexpr const char* kPinsAnnotation = "paceline.dev/pins";
// On a claim: what a pod needs to read it once its job is gone. The Secrets are joined by commas.
inline constexpr const char* kImageAnnotation = "paceline.dev/image";
inline constexpr const char* kPullSecretsAnnotation = "paceline.dev/image-pull-secrets";
// On a claim: another job than the one that it was made for has kept files there.
inline constexpr const char* kSharedAnnotation = "paceline.dev/shared";
// The role of a pod that serves a job's files. It is none of the job's processes.
inline constexpr const char* kFilesRole = "files";
// On a job that has failed, each new value starts it again.
inline constexpr const char* kResumeAnnotation = "paceline.dev/resume";
// Keeps a coordinator from starting the job before the rest of the gang has nodes.
inline constexpr const char* kGangGate = "paceline.dev/gang";
// Release d642f1d put this on coordinators' pods, which may still be there.
inline constexpr const char* kOutcomeFinalizer = "paceline.dev/outcome";

inline constexpr const char* kQueueLabel = "kueue.x-k8s.io/queue-name";
inline constexpr const char* kKueueGroupLabel = "kueue.x-k8s.io/pod-group-name";
inline constexpr const char* kKueueRetriableAnnotation = "kueue.x-k8s.io/retriable-in-group";
inline constexpr const char* kKueueFinalizer = "kueue.x-k8s.io/managed";

// A process exits as soon as its checkpoint is durable or has stalled, so it can be given long.
inline constexpr int64_t kCheckpointGraceSeconds = 900;
inline constexpr int64_t kUsualGraceSeconds = 30;

inline constexpr int kGrpcPort = 7400;
inline constexpr int kHttpPort = 7401;
inline constexpr int kTensorPort = 7402;

struct JobKey {
  std::string ns;
  std::string name;

  auto operator<=>(const JobKey&) const = default;
};

struct Job {
  static Job Decode(const Json& object);
  [[nodiscard]] bool finished() const { return status.has_completion_time(); }
  // Its processes may have something to lose.
  [[nodiscard]] bool started() const { return status.has_steps() || status.admitted(); }
  // What makes an object go with this job.
  [[nodiscard]] Json OwnerReferences() const;

  JobKey key;
  std::string uid;
  std::string version;
  int64_t generation = 0;
  bool deleting = false;
  std::string spec;            // JSON.
  std::string dropped_choice;  // See last_applied.h.
  Json labels;
  std::string volcano_queue;
  std::string resume;  // The value of kResumeAnnotation.
  bool awaits_upload = false;
  // These hold even if the spec is not valid.
  bool suspended = false;
  bool retains_claim = true;
  std::optional<absl::Duration> time_to_live;
  bool clean_all_pods = false;
  pb::TrainingJobStatus status;
};

// One process of a job, whichever pod runs it.
struct Place {
  [[nodiscard]] std::string Name() const;  // "ps-0"

  pb::Role role = pb::ROLE_COORDINATOR;
  uint32_t index = 0;

  auto operator<=>(const Place&) const = default;
};

// Why something is not as it should be.
struct Trouble {
  std::string reason;  // One word.
  std::string message;
};

// A pod is judged by its main container alone.
struct Pod {
  struct Exit {
    int status = -1;         // If the container never ran.
    bool disrupted = false;  // The cluster's doing and not the job's, such as an eviction.
    std::string how;         // "exited with status 1"
    std::string last_words;  // The coordinator's report, or else the end of the log.
    // What is wrong with its image, upload or requirements, if another pod would fail alike.
    std::string hopeless;
    absl::Time time;
    absl::Duration lifetime;
  };

  static Pod Decode(const Json& object);

  JobKey key;
  std::string job_uid;  // Of its owner.
  std::string name;
  std::string uid;
  Place place;
  std::string spec_hash;
  std::string template_hash;
  int32_t attempt = 0;
  absl::Time created;

  std::string node;
  std::string ip;
  bool gated = false;                             // By kGangGate.
  bool queued = false;                            // By another's gate, such as Kueue's.
  std::optional<absl::Time> unschedulable_since;  // The scheduler has found no node for it.
  std::optional<Trouble> trouble;                 // What else keeps it from starting.

  bool serves_files = false;
  bool installs_requirements = false;  // It is doing so now.
  bool resolved = false;               // Its log has the versions that it has installed.
  bool lacks_pins = false;             // It needs the job's, and has not been given them.

  bool running = false;
  std::optional<absl::Time> unready_since;
  bool faltering = false;  // Its kubelet has found the main container ready, and now does not.
  bool frozen = false;     // In the operator's judgement, which `exit` then stands for.
  std::optional<Exit> exit;
  bool settled = false;   // None of its containers runs, or ever will.
  bool stopping = false;  // Its kubelet has been told to end it, and to keep it.
  bool lost = false;      // With its node, so nobody will say when it ends.

  int64_t grace_seconds = 0;            // Of its deletion, or else its own.
  std::optional<absl::Time> gone_by;    // It is being deleted, and its grace period ends then.
  std::vector<std::string> finalizers;  // Those that are the operator's to remove.

  bool in_kueue_group = false;
  bool ends_kueue_group = false;
  bool preempted = false;  // By Kueue.
};

// A Service or a claim, of which it matters only that it is there, and whose it is.
struct Child {
  static Child Decode(const Json& object);

  JobKey key;
  std::string job_uid;
  std::string name;
  std::string uid;
  bool owned = false;   // It will be deleted with the job.
  bool shared = false;  // It is a claim, and another job has kept files on it too.
};

}  // namespace paceline::kube
