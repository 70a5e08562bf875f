// The objects that one version of a job's spec calls for.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "operator/defaults.h"
#include "operator/kube/json.h"
#include "operator/kube/resources.h"
#include "operator/reconcile/gang.h"
#include "operator/reconcile/objects.h"
#include "proto/job.pb.h"

namespace paceline::kube {

// A job reaches its coordinator in an annotation, and a pod's annotations hold no more.
inline constexpr size_t kMaxJobBytes = 256 << 10;

struct Manifest {
  const Resource* resource;
  Json object;
};

// The index of the container that runs Paceline: the one called "paceline"; or else the first,
// unless it plainly runs something else; or else one that is added.
size_t FindOrAddMain(Json& containers);

class Blueprint {
 public:
  // The error lists what is wrong with the spec.
  static absl::StatusOr<Blueprint> Draw(const Job& job, Defaults defaults);
  // Changes whenever the same defaults would give another blueprint.
  static std::string SourceOf(const Job& job);
  // Records what it has settled, for later blueprints to keep to.
  void Describe(pb::TrainingJobStatus& status) const;

  // Without its templates, but with what their GPUs imply and the strategy that was decided, if
  // any.
  [[nodiscard]] const pb::JobSpec& spec() const { return spec_; }
  [[nodiscard]] uint32_t Replicas(pb::Role role) const;
  [[nodiscard]] const Gang& gang() const { return gang_; }
  // Empty if the claim is the user's, or the job has none.
  [[nodiscard]] std::string ClaimSize() const;
  // Whether the job's state is, or may turn out to be, in its workers.
  [[nodiscard]] bool WorkersMayHoldState() const;
  // Of the role's main container.
  [[nodiscard]] std::string ImageOf(pb::Role role) const;
  // Whether the status has the versions of the requirements for the workers' present image.
  [[nodiscard]] bool IsPinned(const pb::TrainingJobStatus& status) const;
  // No pod can be made before the job has its Secret.
  [[nodiscard]] bool has_keys() const { return !secret_name_.empty(); }

  // Hashes of what makes all pods start afresh when it changes, and of all that an edit can change
  // about them. Neither depends on the operator's release.
  [[nodiscard]] const std::string& spec_hash() const { return spec_hash_; }
  [[nodiscard]] const std::string& revision() const { return revision_; }
  // Whether the pod was made from this blueprint, and is not being deleted.
  [[nodiscard]] bool IsCurrent(const Pod& pod) const;
  // Whether the pod is on a node that its replacement would avoid.
  [[nodiscard]] bool IsMisplaced(const Pod& pod) const;

  // The same for the same `predecessors`, so that creating it twice makes one pod.
  [[nodiscard]] std::string PodName(Place place, const std::string& predecessors) const;

  // A coordinator shuts out those that were made before `now`.
  [[nodiscard]] Json MakePod(Place place, const std::string& name, absl::Time now = {}) const;
  [[nodiscard]] Json MakeSecret(Json entries) const;
  [[nodiscard]] Json MakeClaim() const;
  // The NetworkPolicy, the Service, the disruption budget and the PodGroup, as far as it has them.
  [[nodiscard]] std::vector<Manifest> Manifests(int32_t min_available) const;

 private:
  struct Role {
    Json pod_template;  // With its main container in it.
    size_t main = 0;
    std::string hash;
  };

  absl::Status AddRole(pb::Role role, const char* field, const Json& spec);
  // Returns a text of all that the processes read.
  std::string WriteJobFile(pb::TrainingJob job);
  void FormGang(std::string spec_text);
  void SizeRequests();

  [[nodiscard]] std::string ClaimName() const;
  [[nodiscard]] Json Labels() const;
  [[nodiscard]] Json Metadata(const std::string& name) const;
  [[nodiscard]] Json MakeService() const;
  [[nodiscard]] Json MakeNetworkPolicy() const;

  [[nodiscard]] Json Arguments(Place place, absl::Time now) const;
  void CompleteMain(Place place, absl::Time now, Json& container) const;
  void AddVariables(Json& container) const;
  void RequestMemory(pb::Role role, Json& container) const;
  void AddPlacement(pb::Role role, Json& spec) const;
  // Where the job has quarantined that place, unless its pods cannot be kept from there.
  [[nodiscard]] std::vector<std::string> AvoidedNodes(Place place) const;
  void MountFiles(Json& pod, Json& container) const;

  // Whether init containers put Paceline into the role's pods.
  [[nodiscard]] bool Installs(pb::Role role) const;
  void AddInstallation(pb::Role role, Json& pod, Json& main) const;
  void AddRequirements(Json& pod, const Json& main) const;
  void RunInstalled(pb::Role role, Json& main) const;

  Job job_;
  // Of the Service, the claim and the like. It differs for each job that has had the job's name.
  std::string object_name_;
  std::string secret_name_;
  // The job began under release d642f1d, and keeps an image that knows only that one's flags.
  bool has_old_image_ = false;
  // Otherwise the job keeps an image from before `paceline install`, and all its images are ours.
  bool is_portable_ = true;
  Defaults defaults_;
  pb::JobSpec spec_;
  std::string job_file_;
  std::string spec_hash_;
  std::string revision_;
  std::map<pb::Role, Role> roles_;
  Gang gang_;
  std::map<std::string, int64_t> memory_requests_;
};

}  // namespace paceline::kube
