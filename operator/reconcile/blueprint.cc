#include "operator/reconcile/blueprint.h"

#include <fmt/core.h>
#include <xxhash.h>

#include <regex>
#include <utility>

#include "core/node/membership.h"
#include "core/spec/job_spec.h"
#include "core/spec/json.h"
#include "core/spec/strategy.h"
#include "core/status_macros.h"
#include "operator/kube/resources.h"
#include "operator/reconcile/gpus.h"

namespace paceline::kube {
namespace {

constexpr const char* kMainContainer = "paceline";

std::string Hash(const std::string& text) {
  return fmt::format("{:016x}", XXH64(text.data(), text.size(), 0));
}

// The API server writes defaults out, and each release may bring more of them.
void DropDefaults(google::protobuf::Message& message) {
  const google::protobuf::Reflection& reflection = *message.GetReflection();
  std::vector<const google::protobuf::FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  const auto& blank = *reflection.GetMessageFactory()->GetPrototype(message.GetDescriptor());
  for (const auto* field : fields) {
    if (field->is_repeated()) continue;
    if (field->message_type() != nullptr) DropDefaults(*reflection.MutableMessage(&message, field));
    if (FieldToJson(message, *field) == FieldToJson(blank, *field)) {
      reflection.ClearField(&message, field);
    }
  }
}

// What is left for the processes, when the operator has had its part.
pb::TrainingJob WithoutOperatorFields(pb::TrainingJob job) {
  pb::JobSpec& spec = *job.mutable_spec();
  spec.clear_storage();
  spec.clear_suspend();
  spec.clear_active_deadline_seconds();
  spec.clear_ttl_seconds_after_finished();
  spec.clear_clean_pod_policy();
  return job;
}

// A template that a person wrote may hold anything. This checks the parts that get added to.
absl::Status CheckShape(const Json& pod, const std::string& path) {
  const auto expect = [&](const Json& parent, const char* key, Json::value_t type) {
    const Json& value = At(parent, key);
    if (value.is_null() || value.type() == type) return absl::OkStatus();
    return absl::InvalidArgumentError(fmt::format(
        "{}: {} must be a {}", path, key, type == Json::value_t::array ? "list" : "mapping"));
  };
  constexpr auto kList = Json::value_t::array;
  constexpr auto kMapping = Json::value_t::object;
  for (const auto& [key, value] : pod.items()) {
    if (key == "metadata" || key == "spec") continue;
    return absl::InvalidArgumentError(
        fmt::format("{}: a pod template has metadata and spec, not {}", path, Dump(key)));
  }
  absl::Status status = expect(pod, "metadata", kMapping);
  status.Update(expect(At(pod, "metadata"), "labels", kMapping));
  status.Update(expect(At(pod, "metadata"), "annotations", kMapping));
  status.Update(expect(At(pod, "metadata"), "finalizers", kList));
  status.Update(expect(pod, "spec", kMapping));
  status.Update(expect(At(pod, "spec"), "securityContext", kMapping));
  for (const char* key : {"containers", "initContainers", "volumes", "imagePullSecrets"}) {
    status.Update(expect(At(pod, "spec"), key, kList));
  }
  for (const char* list : {"containers", "initContainers"}) {
    for (const Json& container : At(pod, "spec", list)) {
      if (!container.is_object()) {
        status.Update(absl::InvalidArgumentError(path + ": a container must be a mapping"));
      }
      status.Update(expect(container, "securityContext", kMapping));
      for (const char* key : {"env", "ports", "volumeMounts"}) {
        status.Update(expect(container, key, kList));
      }
    }
  }
  return status;
}

bool HasOwnCommand(const Json& container) {
  return container.contains("command") || container.contains("args");
}

// The one called "paceline"; or else the first, unless it plainly runs something else.
size_t FindOrAddMain(Json& containers) {
  for (size_t i = 0; i < containers.size(); ++i) {
    if (TextAt(containers[i], "name") == kMainContainer) return i;
  }
  if (containers.empty() || HasOwnCommand(containers[0])) {
    containers.push_back({{"name", kMainContainer}});
    return containers.size() - 1;
  }
  containers[0].emplace("name", kMainContainer);
  return 0;
}

}  // namespace

absl::StatusOr<Blueprint> Blueprint::Draw(const Job& job, Defaults defaults) {
  if (job.spec.size() > kMaxJobBytes) {
    return absl::InvalidArgumentError(
        fmt::format("on Kubernetes, a spec may have at most {} bytes", kMaxJobBytes));
  }
  Blueprint blueprint;
  blueprint.key_ = job.key;
  blueprint.uid_ = job.uid;
  blueprint.object_name_ = job.key.name + "-" + Hash(job.uid).substr(0, 6);
  blueprint.defaults_ = std::move(defaults);
  if (job.status.has_image()) blueprint.defaults_.image = job.status.image();
  if (job.status.has_claim_size()) blueprint.defaults_.storage_size = job.status.claim_size();

  const Json file = {{"apiVersion", kJobs.api_version},
                     {"kind", kJobs.kind},
                     {"metadata", {{"name", job.key.name}}},
                     {"spec", ParseJson(job.spec)}};
  absl::StatusOr<pb::TrainingJob> read = ReadJob(Dump(file), "");
  if (!read.ok()) {
    // The lines of a text that the user never saw would help nobody.
    const std::regex place("^:1: ", std::regex::multiline);
    return absl::InvalidArgumentError(
        std::regex_replace(std::string(read.status().message()), place, ""));
  }
  RETURN_IF_ERROR(blueprint.AddRole(pb::ROLE_COORDINATOR, "coordinator", file["spec"]));
  RETURN_IF_ERROR(blueprint.AddRole(pb::ROLE_PS, "parameterServers", file["spec"]));
  RETURN_IF_ERROR(blueprint.AddRole(pb::ROLE_WORKER, "workers", file["spec"]));

  pb::JobSpec& spec = *read->mutable_spec();
  const Role& worker = blueprint.roles_.at(pb::ROLE_WORKER);
  RETURN_IF_ERROR(FollowGpuLimit(At(worker.pod_template, "spec", "containers")[worker.main], spec));
  if (spec.has_coordinator()) spec.mutable_coordinator()->clear_template_();
  spec.mutable_workers()->clear_template_();
  if (spec.has_parameter_servers()) spec.mutable_parameter_servers()->clear_template_();
  blueprint.spec_ = spec;
  blueprint.spec_.set_strategy(ParseStrategy(job.status.strategy()).value_or(spec.strategy()));
  blueprint.WriteJobFile(WithoutOperatorFields(*std::move(read)));
  return blueprint;
}

void Blueprint::WriteJobFile(pb::TrainingJob job) {
  pb::TrainingJob hashed = job;
  pb::JobSpec& spec = *hashed.mutable_spec();
  spec.mutable_workers()->clear_replicas();
  // What counts is how many servers there are, and not how the spec says so.
  if (const uint32_t servers = Replicas(pb::ROLE_PS); servers > 0) {
    spec.mutable_parameter_servers()->set_replicas(static_cast<int32_t>(servers));
  } else {
    spec.clear_parameter_servers();
    spec.set_strategy(pb::STRATEGY_ALLREDUCE);
  }
  DropDefaults(hashed);
  // Even an empty one says something.
  if (job.spec().has_gpu()) hashed.mutable_spec()->mutable_gpu();
  spec_hash_ = Hash(ToJson(hashed));

  // The chart's size may be any quantity, and a budget may not.
  static const std::regex byte_count("[1-9][0-9]{0,9}[MGT]i?");
  if (!job.spec().coordinator().has_disk_budget() && std::regex_match(ClaimSize(), byte_count)) {
    job.mutable_spec()->mutable_coordinator()->set_disk_budget(ClaimSize());
  }
  job_file_ = ToJson(job);
}

absl::Status Blueprint::AddRole(pb::Role role, const char* field, const Json& spec) {
  const std::string path = fmt::format("spec.{}.template", field);
  Json pod = At(spec, field, "template");
  RETURN_IF_ERROR(CheckShape(pod, path));
  const std::string written = Dump(pod);
  const size_t main = FindOrAddMain(pod["spec"]["containers"]);
  Json& container = pod["spec"]["containers"][main];
  if (HasOwnCommand(container)) {
    return absl::InvalidArgumentError(fmt::format(
        "{}: the container {} runs Paceline, and takes no command or args; use workers.command",
        path, kMainContainer));
  }
  if (container.emplace("image", defaults_.image).second && !defaults_.image_pull_policy.empty()) {
    container.emplace("imagePullPolicy", defaults_.image_pull_policy);
  }
  std::string hash = Hash(written + Dump(container["image"]));
  roles_[role] = {std::move(pod), main, std::move(hash)};
  return absl::OkStatus();
}

uint32_t Blueprint::Replicas(pb::Role role) const {
  if (role == pb::ROLE_COORDINATOR) return 1;
  return role == pb::ROLE_PS ? ServerCount(spec_) : spec_.workers().replicas();
}

std::string Blueprint::ClaimName() const {
  return spec_.storage().has_claim_name() ? spec_.storage().claim_name() : object_name_;
}

std::string Blueprint::ClaimSize() const {
  const pb::StorageSpec& storage = spec_.storage();
  if (storage.has_claim_name()) return "";
  return storage.has_size() ? storage.size() : defaults_.storage_size;
}

bool Blueprint::WorkersMayHoldState() const { return spec_.strategy() != pb::STRATEGY_PS; }

std::string Blueprint::WorkerSelector() const {
  return fmt::format("{}={},{}={}", kJobLabel, key_.name, kRoleLabel, RoleName(pb::ROLE_WORKER));
}

std::string Blueprint::PodName(Place place, const std::string& predecessors) const {
  return fmt::format("{}-{}-{:.5}", key_.name, place.Name(), Hash(uid_ + predecessors));
}

Json Blueprint::MakeService() const {
  const auto port = [](const char* name, int number) {
    return Json{{"name", name}, {"port", number}};
  };
  return {{"metadata", Metadata(object_name_)},
          {"spec",
           {{"clusterIP", "None"},
            {"publishNotReadyAddresses", true},
            {"selector", Labels()},
            {"ports", {port("grpc", kGrpcPort), port("http", kHttpPort)}}}}};
}

Json Blueprint::MakeSecret(const std::string& token) const {
  return {{"metadata", Metadata(object_name_)},
          {"immutable", true},
          {"stringData", {{"token", token}}}};
}

Json Blueprint::MakeClaim() const {
  const pb::StorageSpec& storage = spec_.storage();
  const std::string& kind =
      storage.has_storage_class_name() ? storage.storage_class_name() : defaults_.storage_class;
  Json spec = {{"accessModes", {"ReadWriteOnce"}},
               {"resources", {{"requests", {{"storage", ClaimSize()}}}}}};
  if (!kind.empty()) spec["storageClassName"] = kind;
  return {{"metadata", Metadata(object_name_)}, {"spec", spec}};
}

Json Blueprint::Labels() const { return {{kJobLabel, key_.name}, {kUidLabel, uid_}}; }

Json Blueprint::Metadata(const std::string& name) const {
  const Json owner = {{"apiVersion", kJobs.api_version},
                      {"kind", kJobs.kind},
                      {"name", key_.name},
                      {"uid", uid_},
                      {"controller", true},
                      {"blockOwnerDeletion", true}};
  return {{"name", name},
          {"namespace", key_.ns},
          {"labels", Labels()},
          {"ownerReferences", Json::array({owner})}};
}

}  // namespace paceline::kube
