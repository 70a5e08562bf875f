#include "tools/planning/fit.h"

#include <fmt/format.h>

#include <algorithm>
#include <initializer_list>
#include <utility>
#include <vector>

#include "core/model/declaration.h"
#include "core/model/placement.h"
#include "core/spec/bytes.h"
#include "core/spec/job_spec.h"

namespace paceline {
namespace {

// Kept back from growing tables, for the forecast's errors.
constexpr uint64_t kMarginDivisor = 10;
// The last huge page of a keyed table's rows may be nearly empty.
constexpr uint64_t kMarginPerKeyedTable = 2 << 20;

bool Exceeds(uint64_t need, uint64_t budget) { return budget > 0 && need > budget; }

std::string Itemize(std::initializer_list<std::pair<std::string_view, uint64_t>> parts) {
  std::vector<std::string> items;
  for (const auto& [name, bytes] : parts) {
    if (bytes > 0) items.push_back(fmt::format("{} {}", name, FormatBytes(bytes)));
  }
  return fmt::format("{}", fmt::join(items, ", "));
}

std::string MemoryMisfit(std::string_view who, const pb::Footprint& need, uint64_t budget,
                         std::string_view field, bool given, std::string_view remedy) {
  const pb::Footprint::Parts& parts = need.parts();
  const bool training = Exceeds(WhileTraining(need), budget);
  return fmt::format(
      "{} needs {} of memory ({}), but {} is {}: {}{}", who,
      FormatBytes(training ? WhileTraining(need) : need.peak()),
      training
          ? Itemize({{"weights", parts.weights()},
                     {"optimizer state", parts.optimizer_state()},
                     {"gradients", parts.gradients()},
                     {"checkpoint copy", parts.checkpoint_copy()},
                     {"tables", parts.tables()},
                     {"process", parts.process()}})
          : Itemize({{"initial weights", need.initial_arrays()}, {"process", parts.process()}}),
      given ? fmt::format("{}.memoryBudget", field) : "its container's or machine's memory",
      FormatBytes(budget), given ? "raise that" : "give it more",
      training ? remedy : ", or use keyed tables, whose rows no worker makes at the start");
}

std::string_view ServerRemedy(const pb::JobSpec& spec) {
  const pb::ParameterServers& servers = spec.parameter_servers();
  return servers.has_partitions() && servers.partitions() <= servers.replicas()
             ? ", or add servers and raise parameterServers.partitions"
             : ", or add servers";
}

std::string WorkerRemedy(const pb::JobSpec& spec, const pb::Forecast& forecast) {
  std::string remedy;
  if (AllReduces(spec) && std::cmp_less(forecast.state_copies(), spec.workers().replicas())) {
    remedy = forecast.state_copies() > 2 ? ", or lower stateCopies" : ", or add workers";
  }
  if (forecast.worker().initial_arrays() == 0) return remedy;  // The rest cannot change any more.
  return remedy + (AllReduces(spec) ? ", lower microBatches, or use `strategy: ps`"
                                    : ", or lower microBatches");
}

// A group is one short before a worker has joined and after one has died. The others then compute
// and save more, and keep the buffers of either group for some steps into the other.
pb::Footprint WorkerOfAChangingGroup(Prospect prospect, pb::Footprint need) {
  pb::Workers& workers = *prospect.spec.mutable_workers();
  workers.set_replicas(std::max(workers.replicas() - 1, 1));
  const pb::Footprint::Parts fewer = Forecast(prospect).worker().parts();
  pb::Footprint::Parts& parts = *need.mutable_parts();
  parts.set_optimizer_state(std::max(parts.optimizer_state(), fewer.optimizer_state()));
  parts.set_gradients(parts.gradients() + fewer.gradients());
  parts.set_checkpoint_copy(std::max(parts.checkpoint_copy(), fewer.checkpoint_copy()));
  return need;
}

}  // namespace

uint64_t BudgetOf(pb::Role role, const pb::JobSpec& spec, uint64_t memory_bytes) {
  const std::string& given = role == pb::ROLE_PS       ? spec.parameter_servers().memory_budget()
                             : role == pb::ROLE_WORKER ? spec.workers().memory_budget()
                                                       : spec.coordinator().memory_budget();
  return given.empty() ? memory_bytes : ParseBytes(given);
}

pb::Budgets BudgetsOf(const pb::JobSpec& spec, uint64_t memory_bytes) {
  pb::Budgets budgets;
  budgets.set_coordinator(BudgetOf(pb::ROLE_COORDINATOR, spec, memory_bytes));
  budgets.mutable_servers()->Resize(static_cast<int>(ServerCount(spec)),
                                    BudgetOf(pb::ROLE_PS, spec, memory_bytes));
  budgets.set_worker(BudgetOf(pb::ROLE_WORKER, spec, memory_bytes));
  budgets.set_disk(ParseBytes(spec.coordinator().disk_budget()));
  return budgets;
}

std::string Misfit(const pb::Forecast& forecast, const pb::Budgets& budgets,
                   const pb::JobSpec& spec) {
  std::vector<std::string> lines;
  int worst = -1;
  for (int i = 0; i < budgets.servers_size(); ++i) {
    const uint64_t peak = forecast.servers(i).peak();
    if (!Exceeds(peak, budgets.servers(i))) continue;
    if (worst < 0 || peak > forecast.servers(worst).peak()) worst = i;
  }
  if (worst >= 0) {
    lines.push_back(MemoryMisfit(fmt::format("ps-{}", worst), forecast.servers(worst),
                                 budgets.servers(worst), "parameterServers",
                                 spec.parameter_servers().has_memory_budget(), ServerRemedy(spec)));
  }
  if (const pb::Footprint& worker = forecast.worker(); Exceeds(worker.peak(), budgets.worker())) {
    lines.push_back(MemoryMisfit("a worker", worker, budgets.worker(), "workers",
                                 spec.workers().has_memory_budget(), WorkerRemedy(spec, forecast)));
  }
  if (Exceeds(forecast.coordinator().peak(), budgets.coordinator())) {
    lines.push_back(MemoryMisfit("the coordinator", forecast.coordinator(), budgets.coordinator(),
                                 "coordinator", spec.coordinator().has_memory_budget(), ""));
  }
  if (const pb::DiskNeed& disk = forecast.disk(); Exceeds(disk.total(), budgets.disk())) {
    lines.push_back(fmt::format(
        "its files need {} of disk ({} checkpoints of {}, {}), but coordinator.diskBudget is {}: "
        "raise that{}",
        FormatBytes(disk.total()), disk.checkpoints(), FormatBytes(disk.checkpoint()),
        Itemize({{"frozen weights", disk.initial()},
                 {"model", disk.model()},
                 {"ledger", disk.ledger()}}),
        FormatBytes(budgets.disk()),
        spec.checkpoint().keep() > 1 ? ", or lower checkpoint.keep" : ""));
  }
  return lines.empty() ? "" : fmt::format("the job does not fit: {}", fmt::join(lines, "; and "));
}

pb::Allowance Allow(Prospect prospect, const pb::Budgets& budgets) {
  const auto& tensors = prospect.declaration.tensors();
  const uint64_t keyed = std::ranges::count_if(tensors, IsKeyed);
  if (std::ranges::none_of(tensors, IsTable)) return {};
  prospect.stored.clear_records();
  const pb::Forecast forecast = Forecast(prospect);

  pb::Allowance allowance;
  const auto allow = [&](const pb::Footprint& need, uint64_t budget) {
    const uint64_t taken =
        WhileTraining(need) + budget / kMarginDivisor + keyed * kMarginPerKeyedTable;
    const uint64_t room = need.parts().tables() + budget - std::min(budget, taken);
    allowance.add_memory(budget == 0 ? 0 : std::max<uint64_t>(room, 1));
  };
  for (int i = 0; i < budgets.servers_size(); ++i) allow(forecast.servers(i), budgets.servers(i));
  if (budgets.servers().empty()) {
    allow(WorkerOfAChangingGroup(prospect, forecast.worker()), budgets.worker());
  }

  if (const pb::DiskNeed& disk = forecast.disk(); budgets.disk() > 0) {
    const uint64_t taken = disk.total() + budgets.disk() / kMarginDivisor;
    // A new row is in each checkpoint, and in the model.
    const uint64_t each =
        (budgets.disk() - std::min(budgets.disk(), taken)) / (disk.checkpoints() + 1);
    allowance.set_disk(std::max<uint64_t>(disk.tables() + each, 1));
  }
  return allowance;
}

}  // namespace paceline
