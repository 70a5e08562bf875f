// How the coordinator makes checkpoints: the first from a worker, and the others from the servers.
#include <fmt/core.h>

#include <utility>

#include "core/coordinator/coordinator.h"
#include "core/model/declaration.h"
#include "core/status_macros.h"

namespace paceline {
namespace {

pb::Manifest ManifestOf(const pb::Snapshot& snapshot, const pb::Declaration& declaration,
                        uint32_t arrays, double time) {
  pb::Manifest manifest;
  manifest.set_step(snapshot.step());
  manifest.set_time(time);
  *manifest.mutable_declaration() = declaration;
  *manifest.mutable_updates() = snapshot.updates();
  *manifest.mutable_carried_bytes() = snapshot.carried_bytes();
  manifest.set_arrays(arrays);
  return manifest;
}

}  // namespace

absl::Status Coordinator::MakeFirstCheckpoint() {
  const Member* worker =
      Appoint(plan_.initializer(), [](const Member& each) { return each.report.ready(); });
  if (worker == nullptr) return absl::OkStatus();
  const pb::Report& report = worker->report;
  if (plan_.initializer() != report.instance()) Amend().set_initializer(report.instance());
  if (!report.has_snapshot()) return absl::OkStatus();

  const pb::Declaration& declaration = report.snapshot().declaration();
  RETURN_IF_ERROR(Validate(declaration));
  // Imported weights get a fresh optimizer.
  const bool has_state = !report.snapshot().updates().empty() && !directory_.spec().has_init_from();
  const pb::Snapshot state = has_state ? report.snapshot() : pb::Snapshot();
  const uint32_t arrays = has_state ? Arrays(declaration) : 1;
  RETURN_IF_ERROR(
      Collect(ManifestOf(state, declaration, arrays, env_.UnixSeconds()), {worker->link}));
  if (directory_.newest() != nullptr) {
    Amend().clear_initializer();
    *plan_.mutable_declaration() = directory_.newest()->declaration();
  }
  return absl::OkStatus();
}

absl::Status Coordinator::MaybeCheckpoint() {
  std::vector<LinkId> holders;
  const std::vector<const Member*> servers = Servers();
  const pb::Snapshot* snapshot = Intact() ? &servers[0]->report.snapshot() : nullptr;
  for (const Member* server : servers) {
    if (snapshot != nullptr && server->report.snapshot().step() == snapshot->step()) {
      holders.push_back(server->link);
    }
  }
  if (snapshot == nullptr || snapshot->step() <= checkpoint_step() ||
      holders.size() < servers.size()) {
    collection_.reset();
    return absl::OkStatus();
  }
  const pb::Declaration& declaration = plan_.declaration();
  return Collect(ManifestOf(*snapshot, declaration, Arrays(declaration), env_.UnixSeconds()),
                 std::move(holders));
}

absl::Status Coordinator::Collect(pb::Manifest manifest, std::vector<LinkId> holders) {
  const uint64_t step = manifest.step();
  if (!collection_ || collection_->holders() != holders) {
    std::optional<Import> import;
    if (step == 0 && directory_.spec().has_init_from()) {
      ASSIGN_OR_RETURN(const StoredWeights weights,
                       OpenWeights(directory_.files(), directory_.spec().init_from()));
      ASSIGN_OR_RETURN(import, Import::Match(weights, manifest.declaration()));
    }
    collection_.emplace(env_, fence(), directory_, std::move(manifest), std::move(holders),
                        std::move(import));
  }
  const absl::StatusOr<bool> committed = collection_->Advance();
  if (committed.ok() && !*committed) return absl::OkStatus();
  collection_.reset();
  RETURN_IF_ERROR(committed.status());
  checkpoint_chore_.OnDone();
  env_.Log(Severity::kInfo, fmt::format("the checkpoint of step {} is durable", step));
  return Trained() ? MaybeFinish() : absl::OkStatus();
}

}  // namespace paceline
