// What the operator keeps of a job, a pod and a Service: only what its decisions depend on.
#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string>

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
// Keeps a coordinator's pod until its outcome is in the status, however long the operator is away.
inline constexpr const char* kOutcomeFinalizer = "paceline.dev/outcome";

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

  JobKey key;
  std::string uid;
  std::string version;
  int64_t generation = 0;
  bool deleting = false;
  std::string spec;  // JSON.
  // These two hold even if the spec is not valid.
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
  std::string ip;

  bool running = false;
  std::optional<Exit> exit;
  std::optional<Trouble> trouble;     // What keeps it from starting.
  bool settled = false;               // None of its containers runs, or ever will.
  std::optional<absl::Time> gone_by;  // It is being deleted, and its grace period ends then.
  bool held = false;                  // By kOutcomeFinalizer.
};

struct Service {
  static Service Decode(const Json& object);

  JobKey key;
  std::string job_uid;
  std::string uid;
};

}  // namespace paceline::kube
