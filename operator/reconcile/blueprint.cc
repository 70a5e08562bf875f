#include "operator/reconcile/blueprint.h"

#include <fmt/core.h>
#include <xxhash.h>

#include <algorithm>
#include <regex>
#include <utility>

#include "core/base/status_macros.h"
#include "core/runtime/identity.h"
#include "core/spec/bytes.h"
#include "core/spec/job_spec.h"
#include "core/spec/json.h"
#include "core/spec/strategy.h"
#include "operator/kube/resources.h"
#include "operator/reconcile/gpus.h"
#include "operator/reconcile/memory_needs.h"
#include "operator/upload/pieces.h"

namespace paceline::kube {
namespace {

constexpr const char* kMainContainer = "paceline";

std::string Hash(const std::string& text) {
  return fmt::format("{:016x}", XXH64(text.data(), text.size(), 0));
}

// The API server writes defaults out, and each release may bring more of them. A message that is
// left empty may still say something by being there, so it goes only with `messages_too`.
void DropDefaults(google::protobuf::Message& message, bool messages_too) {
  const google::protobuf::Reflection& reflection = *message.GetReflection();
  std::vector<const google::protobuf::FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  const auto& blank = *reflection.GetMessageFactory()->GetPrototype(message.GetDescriptor());
  for (const auto* field : fields) {
    if (field->is_repeated()) continue;
    if (field->message_type() != nullptr) {
      DropDefaults(*reflection.MutableMessage(&message, field), messages_too);
      if (!messages_too) continue;
    }
    if (FieldToJson(message, *field) == FieldToJson(blank, *field)) {
      reflection.ClearField(&message, field);
    }
  }
}

// What is left for the processes, when the operator has had its part.
pb::TrainingJob WithoutOperatorFields(pb::TrainingJob job) {
  pb::JobSpec& spec = *job.mutable_spec();
  const std::string url = spec.storage().url();
  spec.clear_storage();
  if (!url.empty()) spec.mutable_storage()->set_url(url);
  spec.mutable_workers()->clear_upload();
  spec.mutable_workers()->clear_requirements();
  spec.clear_scheduling();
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
  for (const char* key : {"containers", "initContainers", "volumes", "imagePullSecrets",
                          "tolerations", "schedulingGates"}) {
    status.Update(expect(At(pod, "spec"), key, kList));
  }
  for (const char* list : {"containers", "initContainers"}) {
    for (const Json& container : At(pod, "spec", list)) {
      if (!container.is_object()) {
        status.Update(absl::InvalidArgumentError(path + ": a container must be a mapping"));
      }
      status.Update(expect(container, "securityContext", kMapping));
      status.Update(expect(container, "resources", kMapping));
      status.Update(expect(At(container, "resources"), "requests", kMapping));
      for (const char* key : {"env", "envFrom", "ports", "volumeMounts"}) {
        status.Update(expect(container, key, kList));
      }
    }
  }
  return status;
}

bool HasOwnCommand(const Json& container) {
  return container.contains("command") || container.contains("args");
}

}  // namespace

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

absl::StatusOr<Blueprint> Blueprint::Draw(const Job& job, Defaults defaults) {
  if (job.spec.size() > kMaxJobBytes) {
    return absl::InvalidArgumentError(
        fmt::format("on Kubernetes, a spec may have at most {} bytes", kMaxJobBytes));
  }
  // A job that has trained goes on as the job that it has been.
  if (!job.dropped_choice.empty() && !job.status.has_steps()) {
    return absl::InvalidArgumentError(
        fmt::format("{} has no value, so kubectl dropped it; delete the job, write {{}} there for "
                    "all defaults, and apply it again",
                    job.dropped_choice));
  }
  Blueprint blueprint;
  blueprint.job_ = job;
  blueprint.object_name_ = job.key.name + "-" + Hash(job.uid).substr(0, 6);
  blueprint.has_old_image_ = job.status.has_steps() && !job.status.has_secret_name();
  blueprint.secret_name_ =
      blueprint.has_old_image_ ? blueprint.object_name_ : job.status.secret_name();
  blueprint.is_portable_ = !job.status.has_steps() || job.status.portable();
  blueprint.defaults_ = std::move(defaults);
  if (job.status.has_steps()) blueprint.defaults_.gang_scheduler = job.status.gang_scheduler();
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
  RETURN_IF_ERROR(CheckUploadSize(read->spec().workers().upload().bytes()));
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
  blueprint.FormGang(blueprint.WriteJobFile(WithoutOperatorFields(*std::move(read))));
  blueprint.SizeRequests();
  return blueprint;
}

std::string Blueprint::SourceOf(const Job& job) {
  const pb::TrainingJobStatus& status = job.status;
  const std::map<std::string, int64_t> requests(status.memory_requests().begin(),
                                                status.memory_requests().end());
  return Dump({job.uid, job.generation, job.labels, job.volcano_queue, status.has_steps(),
               status.image(), status.strategy(), status.claim_size(), status.secret_name(),
               status.admitted(), status.attempt(), status.sized_revision(), requests,
               status.portable(), status.pins(), status.pinned_image(),
               FieldToJson(status, *status.GetDescriptor()->FindFieldByName("quarantines"))});
}

void Blueprint::Describe(pb::TrainingJobStatus& status) const {
  status.set_selector(
      fmt::format("{}={},{}={}", kJobLabel, job_.key.name, kRoleLabel, RoleName(pb::ROLE_WORKER)));
  spec_.storage().has_url() ? status.set_storage_url(spec_.storage().url())
                            : status.set_claim_name(ClaimName());
  if (is_portable_) status.set_portable(true);
  if (const std::string size = ClaimSize(); !size.empty()) status.set_claim_size(size);
  if (status.has_steps()) status.set_image(defaults_.image);
  if (status.has_steps() && !gang_.scheduler.empty()) status.set_gang_scheduler(gang_.scheduler);
  if (status.sized_revision() == spec_hash_ || memory_requests_.empty()) return;
  status.set_sized_revision(spec_hash_);
  for (const auto& [role, bytes] : memory_requests_) {
    (*status.mutable_memory_requests())[role] = bytes;
  }
}

std::string Blueprint::WriteJobFile(pb::TrainingJob job) {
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
  DropDefaults(hashed, /*messages_too=*/true);
  // Even an empty one says something.
  if (job.spec().has_gpu()) hashed.mutable_spec()->mutable_gpu();

  // The operator's --storage-size may be any quantity, and a budget may not.
  if (!job.spec().coordinator().has_disk_budget() && ParseBytes(ClaimSize()) >= kMinGivenBytes) {
    job.mutable_spec()->mutable_coordinator()->set_disk_budget(ClaimSize());
  }
  // The job's image may be older than the operator, and refuse the fields that have come since.
  DropDefaults(*job.mutable_spec(), /*messages_too=*/false);
  job_file_ = ToJson(job);
  return ToJson(hashed);
}

void Blueprint::FormGang(std::string spec_text) {
  const pb::SchedulingSpec& scheduling = spec_.scheduling();
  const std::string labelled_queue = has_old_image_ ? "" : TextAt(job_.labels, kQueueLabel);
  const auto min_workers = static_cast<uint32_t>(scheduling.min_workers());
  gang_ = {.sizes = {{pb::ROLE_COORDINATOR, 1},
                     {pb::ROLE_PS, Replicas(pb::ROLE_PS)},
                     {pb::ROLE_WORKER, std::min(min_workers, Replicas(pb::ROLE_WORKER))}},
           .group_name = object_name_,
           .queue = scheduling.has_queue() ? scheduling.queue() : labelled_queue,
           .scheduler = defaults_.gang_scheduler,
           .scheduler_name = defaults_.scheduler_name,
           .volcano_queue = job_.volcano_queue};

  std::string templates;
  for (const auto& [role, drawn] : roles_) templates += drawn.hash;
  spec_text += spec_.storage().secret_name();
  revision_ = Hash(spec_text + templates);
  if (!has_old_image_) spec_text += secret_name_;
  if (job_.status.attempt() > 0) spec_text += std::to_string(job_.status.attempt());
  spec_text += gang_.scheduler;
  // A group that Kueue has admitted takes no pod of another shape, so it is formed anew.
  if (!gang_.queue.empty())
    spec_text += fmt::format("{}{}{}", gang_.queue, gang_.size(), templates);
  spec_hash_ = Hash(spec_text);
  gang_.workload_name = fmt::format("{}-{:.6}", object_name_, spec_hash_);
}

void Blueprint::SizeRequests() {
  const pb::TrainingJobStatus& status = job_.status;
  memory_requests_ = {status.memory_requests().begin(), status.memory_requests().end()};
  if (status.sized_revision() == spec_hash_ || has_old_image_) return;
  for (const auto& [role, bytes] : EstimateRequests(spec_)) {
    memory_requests_[role] = std::max(memory_requests_[role], bytes);
  }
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
  // Paceline comes from our image, whichever the container has.
  const bool is_foreign = is_portable_ && container["image"] != defaults_.image;
  std::string hash = Hash(written + Dump(container["image"]) + (is_foreign ? defaults_.image : ""));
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
  if (storage.has_claim_name() || storage.has_url()) return "";
  return storage.has_size() ? storage.size() : defaults_.storage_size;
}

bool Blueprint::WorkersMayHoldState() const { return spec_.strategy() != pb::STRATEGY_PS; }

bool Blueprint::IsCurrent(const Pod& pod) const {
  return !pod.gone_by && pod.spec_hash == spec_hash_ &&
         pod.template_hash == roles_.at(pod.place.role).hash;
}

std::string Blueprint::PodName(Place place, const std::string& predecessors) const {
  return fmt::format("{}-{}-{:.5}", job_.key.name, place.Name(), Hash(job_.uid + predecessors));
}

}  // namespace paceline::kube
