#include "core/coordinator/generations.h"

#include <fmt/core.h>

#include <algorithm>
#include <span>
#include <string>
#include <utility>

#include "core/base/status_macros.h"
#include "core/checkpoint/part_reader.h"
#include "core/membership/copies.h"
#include "core/model/placement.h"

namespace paceline {
namespace {

void ListServers(const std::vector<const Member*>& servers, pb::Plan& plan) {
  plan.clear_servers();
  for (const Member* server : servers) {
    pb::Plan::Server& entry = *plan.add_servers();
    entry.set_instance(server->report.instance());
    *entry.mutable_endpoints() = server->report.endpoints();
  }
}

}  // namespace

absl::Status Generations::MaybeStart() {
  const auto servers = holder_watch_.Servers();
  if (!servers || ending_.failure()) return absl::OkStatus();
  const pb::JobState& state = job_.directory.state();
  const bool is_as_wanted =
      std::cmp_equal(servers->size(), state.servers_size()) &&
      (job_.server_copies() > 1 ? job_.has_server_copies() : state.chunk_servers().empty());
  const std::optional<ServerPicker> failover = holder_watch_.Failover();
  if (failover && failover->HasLostAChunk()) holder_watch_.OnEveryCopyLost();
  const bool goes_on =
      !holder_watch_.must_roll_back() && job_.fence().generation > 0 && is_as_wanted &&
      (failover ||
       std::ranges::all_of(*servers, [&](const Member* each) { return CanGoOn(*each); }));
  return goes_on ? absl::OkStatus() : Start(*servers);
}

bool Generations::CanGoOn(const Member& server) {
  const pb::Report& report = server.report;
  if (job_.directory.state().servers(static_cast<int>(report.index())) != report.instance()) {
    return false;
  }
  if (!holder_watch_.HoldsItsShard(server)) return origin_.has_value();  // It may still be loading.
  return !holder_watch_.HasOutrunTheDisk(server);
}

absl::Status Generations::Start(const std::vector<const Member*>& servers) {
  // Once the ledger may have been cut, the old generation is over even if the rest fails.
  holder_watch_.RequireRollback();
  if (checkpointer_.committing()) return absl::OkStatus();
  checkpointer_.Abandon();
  std::optional found = finding_origin_.Await(kMayBlock, job_.directory.FindOrigin());
  if (!found) return absl::OkStatus();
  RETURN_IF_ERROR(found->status());
  const size_t known_losses = job_.directory.losses().size();
  ASSIGN_OR_RETURN(Checkpoint origin, job_.directory.RollBack(**std::move(found)));
  for (const std::string& loss : std::span(job_.directory.losses()).subspan(known_losses)) {
    job_.env.Log(Severity::kWarning, loss);
  }
  pb::JobState state = job_.directory.state();
  state.set_generation(state.generation() + 1);
  if (!job_.directory.under_review()) *state.mutable_stages() = job_.directory.newest()->stages();
  const bool after_mismatch = state.history().findings().must_go_back();
  if (state.history().has_findings()) {
    pb::Findings& findings = *state.mutable_history()->mutable_findings();
    findings.clear_must_go_back();
    if (findings.trusted_step() > job_.checkpoint_step())
      findings.set_trusted_step(job_.checkpoint_step());
  }
  state.clear_group();
  state.clear_spreads();
  if (job_.servers > 0) {
    for (pb::Spread& spread : planner_.Spreads(origin.manifest(), job_.directory.spec())) {
      *state.add_spreads() = std::move(spread);
    }
  }
  state.clear_servers();
  for (const Member* server : servers) state.add_servers(server->report.instance());
  state.clear_chunk_servers();
  if (job_.server_copies() > 1) {
    std::vector<std::string> nodes;
    nodes.reserve(servers.size());
    for (const Member* server : servers) nodes.push_back(server->report.node());
    for (const std::vector<uint32_t>& holders : PlaceCopies(nodes, job_.server_copies()).holders) {
      state.mutable_chunk_servers()->Add(holders.begin(), holders.end());
    }
  }
  state.mutable_retired()->Assign(job_.members.retired().begin(), job_.members.retired().end());
  RETURN_IF_ERROR(job_.Save(state));

  if (holder_watch_.has_run() && job_.progress.step() > job_.checkpoint_step() && !after_mismatch) {
    SpendOnRollback();
  }
  journal_.GoBackTo(job_.checkpoint_step(),
                    after_mismatch ? ", because a mismatch casts doubt on the steps since"
                    : holder_watch_.lost_every_copy()
                        ? ", because every copy of some of the state was lost"
                        : "");
  holder_watch_.OnNewGeneration();
  checkpointer_.DropRequest();
  pb::Plan& plan = job_.Amend();
  plan.clear_open();
  plan.clear_chief();
  plan.clear_runner();
  *plan.mutable_stages() = state.stages();
  ListServers(servers, plan);
  plan.clear_group();
  *plan.mutable_spreads() = state.spreads();
  *plan.mutable_chunk_servers() = state.chunk_servers();
  *plan.mutable_origin() = SnapshotOf(origin.manifest());
  *plan.mutable_origin_parts() = PartsForServers(origin, plan);
  origin_.emplace(job_, std::move(origin));
  job_.env.Log(Severity::kInfo, fmt::format("generation {} starts from the checkpoint of step {}",
                                            state.generation(), plan.origin().step()));
  return absl::OkStatus();
}

void Generations::SpendOnRollback() {
  const Step furthest = job_.progress.furthest();
  if (furthest > futile_rollbacks_.furthest) {
    futile_rollbacks_ = {.furthest = furthest};
  } else if (const int32_t limit = job_.directory.spec().backoff_limit();
             ++futile_rollbacks_.count > limit) {
    ending_.FailAfter(
        job_.checkpoint_step(),
        fmt::format("rollbacks used up backoffLimit ({} without progress): the job keeps going "
                    "back to step {}, and has never got past step {}. The events say what was "
                    "lost each time. If faults come that often, take checkpoints more often",
                    limit, uint64_t{job_.checkpoint_step()}, uint64_t{furthest}));
  }
}

void Generations::MaybeOpen() {
  if (job_.plan().open() || !holder_watch_.ServersAreIntact()) return;
  const pb::JobState& state = job_.directory.state();
  if (!state.chunk_servers().empty() && !job_.has_server_copies()) return;
  if (holder_watch_.Failover()) {
    // The group says where each is, and any of these may be gone.
    for (const uint64_t instance : state.servers())
      job_.Amend().add_servers()->set_instance(instance);
  } else {
    ListServers(*holder_watch_.Servers(), job_.Amend());
  }
  job_.Amend().clear_origin_parts();
  job_.Amend().set_open(true);
}

void Generations::ServeOrigin() {
  const absl::Status served = origin_ ? origin_->Advance() : absl::OkStatus();
  if (served.ok()) return;
  job_.env.Log(Severity::kWarning, std::string(served.message()));
  origin_.reset();
  job_.directory.SuspectDamage();
  holder_watch_.RequireRollback();
}

}  // namespace paceline
