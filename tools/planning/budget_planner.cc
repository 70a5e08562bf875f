#include "tools/planning/budget_planner.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "core/base/status_macros.h"
#include "core/model/agenda.h"
#include "core/model/declaration.h"
#include "core/model/placement.h"
#include "core/runtime/identity.h"
#include "core/spec/job_spec.h"
#include "proto/status.pb.h"
#include "tools/planning/fit.h"
#include "tools/planning/partitioner.h"

namespace paceline {
namespace {

// As far as the members' addresses tell.
bool AreOnOneHost(Members& members) {
  std::optional<std::string_view> only;
  bool same = true;
  uint32_t count = 0;
  members.ForEachConnected([&](const Member& member) {
    const std::string_view address = member.report.endpoints().tcp();
    const std::string_view host = address.substr(0, address.rfind(':'));
    same = same && only.value_or(host) == host;
    only = host;
    ++count;
  });
  return only && same && (count > 1 || only->starts_with("127."));
}

// That of the largest worker, since a small one must not decide for all.
uint64_t WorkerBudget(const pb::JobSpec& spec, const Members& members) {
  uint64_t most = 0;
  members.FindWorker([&](const Member& worker) {
    most = std::max(most, worker.report.memory_bytes());
    return false;
  });
  return BudgetOf(pb::ROLE_WORKER, spec, most);
}

absl::Status CheckFit(const pb::Forecast& forecast, const pb::Budgets& budgets,
                      const pb::JobSpec& spec) {
  const std::string misfit = Misfit(forecast, budgets, spec);
  return misfit.empty() ? absl::OkStatus() : absl::ResourceExhaustedError(misfit);
}

}  // namespace

absl::Status BudgetPlanner::Review(const JobDirectory& directory, const pb::Plan& plan,
                                   Members& members) {
  const pb::JobSpec& spec = directory.spec();
  const pb::Manifest* newest = directory.newest();
  if (newest == nullptr) return ReviewStart(spec, members);

  const bool one_host = AreOnOneHost(members);
  const uint64_t generation = directory.state().generation();
  worker_budget_ = std::max(worker_budget_, WorkerBudget(spec, members));
  const std::vector<uint64_t> key = {generation,     one_host,    newest->step(),
                                     LastStep(plan), plan.open(), worker_budget_};
  if (key != forecast_key_) {
    admitted_ = admitted_ && forecast_key_[0] == generation;
    forecast_key_ = key;
    prospect_ = ProspectOf(newest->declaration(), spec, newest->survey(), one_host);
    // A generation keeps its placement, whatever the spec has come to say.
    if (std::cmp_equal(ServerCount(spec), plan.servers_size())) {
      prospect_.spreads.assign(plan.spreads().begin(), plan.spreads().end());
    }
    prospect_.stored = SnapshotOf(*newest);
    prospect_.steps = ExpectedLastStep(plan, Step{newest->step()});
    FitStateCopies(worker_budget_, prospect_);
    forecast_ = Forecast(prospect_);
    allowance_key_.clear();
  }

  pb::Budgets budgets = Known(spec, members);
  // Once it trains, tables that outgrow a budget halt it with a checkpoint instead.
  if (!admitted_) RETURN_IF_ERROR(CheckFit(forecast_, budgets, spec));
  admitted_ = plan.open();
  budgets.set_worker(ReviewWorkers(spec, members));

  // The fewer all-reduce, the more each of them computes.
  const int workers =
      plan.group().members().empty() ? spec.workers().replicas() : plan.group().members_size();
  std::vector<uint64_t> sizes = {static_cast<uint64_t>(workers), budgets.worker()};
  sizes.insert(sizes.end(), budgets.servers().begin(), budgets.servers().end());
  if (std::exchange(allowance_key_, sizes) != sizes) {
    prospect_.spec.mutable_workers()->set_replicas(workers);
    allowance_ = Allow(prospect_, budgets);
  }
  return absl::OkStatus();
}

uint32_t BudgetPlanner::state_copies() const {
  return prospect_.divided.empty() ? 0 : prospect_.spec.state_copies();
}

std::vector<pb::Spread> BudgetPlanner::Spreads(const pb::Manifest& origin,
                                               const pb::JobSpec& spec) const {
  std::vector<pb::Spread> spreads;
  for (const Partitioning& table : Partition(origin.declaration(), spec, origin.survey())) {
    spreads.push_back(table.spread);
  }
  return spreads;
}

void BudgetPlanner::Describe(pb::Status& status) const {
  if (!last_refusal_.empty()) status.add_warnings(last_refusal_);
  if (AllReduces(prospect_.spec) && prospect_.divided.empty() &&
      prospect_.spec.has_state_copies() && !prospect_.declaration.replicated()) {
    status.add_warnings(
        "stateCopies saves the workers no memory, since each one's trainers run the whole "
        "optimizer. A loop over job.batches() shares it out only if the job began with "
        "stateCopies, "
        "and has no gradient scaler or step hook");
  }
  if (!status.has_checkpoint_step() || !forecast_.has_worker()) return;
  for (const pb::Role role : {pb::ROLE_COORDINATOR, pb::ROLE_PS, pb::ROLE_WORKER}) {
    (*status.mutable_memory_needs())[std::string(RoleName(role))] = PeakOf(role, forecast_);
  }
}

// Workers declare the model before they make its weights, and later add what they have measured.
absl::Status BudgetPlanner::ReviewStart(const pb::JobSpec& spec, Members& members) {
  const Member* source =
      members.FindWorker([](const Member& worker) { return worker.report.has_snapshot(); });
  if (source == nullptr) {
    source = members.FindWorker([](const Member& each) { return each.report.has_declaration(); });
  }
  if (source == nullptr) return absl::OkStatus();
  const pb::Report& report = source->report;
  const bool one_host = AreOnOneHost(members);
  const std::vector<uint64_t> key = {0, one_host, report.instance(), report.has_snapshot()};
  if (key != forecast_key_) {
    RETURN_IF_ERROR(Validate(report.declaration()));
    forecast_key_ = key;
    prospect_ = ProspectOf(report.declaration(), spec, report.survey(), one_host);
    FitStateCopies(WorkerBudget(spec, members), prospect_);
    forecast_ = Forecast(prospect_);
  }

  pb::Budgets budgets = Known(spec, members);
  const auto may_fit = [&](const Member& worker) {
    const uint64_t budget = BudgetOf(pb::ROLE_WORKER, spec, worker.report.memory_bytes());
    return budget == 0 || budget >= forecast_.worker().peak();
  };
  if (members.FindWorker(may_fit) == nullptr) {
    budgets.set_worker(BudgetOf(pb::ROLE_WORKER, spec, report.memory_bytes()));
  }
  RETURN_IF_ERROR(CheckFit(forecast_, budgets, prospect_.spec));
  ReviewWorkers(prospect_.spec, members);
  return absl::OkStatus();
}

// A small worker must not end a job that others can do, or have begun.
uint64_t BudgetPlanner::ReviewWorkers(const pb::JobSpec& spec, Members& members) {
  if (spec.workers().has_memory_budget()) return BudgetOf(pb::ROLE_WORKER, spec, 0);
  uint64_t least = 0;
  members.ForEachConnected([&](Member& member) {
    const uint64_t has = member.report.memory_bytes();
    if (member.report.role() != pb::ROLE_WORKER || has == 0 || member.dismissed) return;
    if (has >= forecast_.worker().peak() ||
        member.report.group_status().last_group_with_state() != 0) {
      least = least == 0 ? has : std::min(least, has);
      return;
    }
    pb::Budgets own;
    own.set_worker(has);
    last_refusal_ = Misfit(forecast_, own, spec);
    member.dismissed = true;
    members.Dismiss(member.link, kExitBadInput, last_refusal_);
  });
  return least;
}

pb::Budgets BudgetPlanner::Known(const pb::JobSpec& spec, const Members& members) const {
  pb::Budgets budgets = BudgetsOf(spec, 0);
  budgets.set_coordinator(BudgetOf(pb::ROLE_COORDINATOR, spec, memory_bytes_));
  for (int i = 0; i < budgets.servers_size(); ++i) {
    const Member* server = members.Server(i);
    if (server == nullptr) continue;
    budgets.set_servers(i, BudgetOf(pb::ROLE_PS, spec, server->report.memory_bytes()));
  }
  return budgets;
}

}  // namespace paceline
