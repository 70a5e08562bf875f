// What the coordinator tells people: the job's state, and whom it awaits.
#include <fmt/format.h>

#include "core/coordinator/coordinator.h"
#include "core/node/membership.h"
#include "core/spec/strategy.h"
#include "proto/status.pb.h"

namespace paceline {

void Coordinator::Describe(pb::Status& status) const {
  status.set_name(directory_.state().job().name());
  status.set_state(State());
  status.set_ready(directory_.claimed());
  progress_.Describe(status, env_.Now());
  status.set_generation(directory_.state().generation());
  status.set_incarnation(directory_.state().incarnation());
  status.set_workers(members_.ConnectedWorkers());
  if (const pb::Strategy strategy = directory_.spec().strategy(); strategy != pb::STRATEGY_AUTO) {
    status.set_strategy(StrategyWord(strategy));
  }
  if (wanted_workers_) status.set_wanted_workers(*wanted_workers_);
  if (const pb::Manifest* newest = directory_.newest()) {
    status.set_steps(LastStep(plan_));
    status.set_checkpoint_step(newest->step());
  }

  for (const std::string& loss : directory_.losses()) status.add_warnings(loss);
  for (const Chore* chore : {&state_chore_, &ledger_chore_, &checkpoint_chore_}) {
    if (!chore->trouble().empty()) status.add_warnings(chore->trouble());
  }
  for (const std::string& warning : warnings_) status.add_warnings(warning);
  if (!progress_.warning().empty() && !warnings_.contains(progress_.warning())) {
    status.add_warnings(progress_.warning());
  }
  if (!last_refusal_.empty()) status.add_warnings(last_refusal_);
  if (!budgets_.last_refusal().empty()) status.add_warnings(budgets_.last_refusal());
  if (const pb::JobSpec& spec = directory_.spec();
      spec.mode() == pb::MODE_EASGD && Trained() &&
      std::cmp_less(status.step(), spec.easgd().period())) {
    status.add_warnings(
        fmt::format("the model has its initial weights, because the job's {} steps ended before "
                    "the first exchange: train for longer, or lower easgd.period ({})",
                    status.step(), spec.easgd().period()));
  }

  if (!ending_) {
    for (const auto& [name, straggler] : stragglers_.named()) *status.add_stragglers() = straggler;
    const Member* leader = Intact() ? Leader() : nullptr;
    if (leader != nullptr && !members_.IsSilent(*leader)) {
      status.set_awaits(leader->report.vitals().awaits());
    }
    return status.set_waiting(Awaited());
  }
  const pb::Result& result = ending_->result;
  if (result.has_message()) status.set_message(result.message());
  if (!result.weights_digest().empty()) status.set_weights_digest(result.weights_digest());
  *status.mutable_metrics() = result.metrics();
}

std::string Coordinator::State() const {
  if (ending_) return ending_->result.state();
  if (leave_by_ != kNever) return "Stopping";
  if (Trained()) return "Finishing";
  if (Intact()) return "Running";
  const bool has_run = AllReduces(directory_.spec()) ? progress_.step() > 0 : plan_.open();
  return has_run || directory_.state().generation() > 1 ? "Recovering" : "Starting";
}

std::string Coordinator::Awaited() const {
  const bool between_stages = IsStaged(plan_.declaration()) && progress_.step() == LastStep(plan_);
  const bool needs_state = !directory_.claimed() || !Intact() || between_stages;
  if (needs_state && !state_chore_.trouble().empty()) return "the disk: " + state_chore_.trouble();
  const bool needs_checkpoint =
      directory_.newest() == nullptr || IsFinalStep(plan_, progress_.step());
  if (needs_checkpoint && !CheckpointTrouble().empty()) return "the disk: " + CheckpointTrouble();
  if (directory_.newest() == nullptr) {
    if (members_.ConnectedWorkers() == 0) return "no worker has joined";
    return "a trainer has yet to declare the model and make the initial weights";
  }

  std::vector<std::string> troubles;
  for (uint32_t i = 0; i < servers_; ++i) {
    const Member* server = members_.Server(i);
    const char* trouble = server == nullptr            ? "is not connected"
                          : members_.IsSilent(*server) ? "has stopped answering"
                          : !HoldsItsShard(*server)    ? "does not hold its shard yet"
                                                       : nullptr;
    if (trouble != nullptr) troubles.push_back(fmt::format("ps-{} {}", i, trouble));
  }
  if (!troubles.empty()) return fmt::format("{}", fmt::join(troubles, ", "));
  if (AllReduces(directory_.spec())) {
    if (std::string awaited = AwaitedOfLineup(); !awaited.empty()) return awaited;
  }

  const auto name_of = [&](uint64_t instance) {
    const Member* worker =
        members_.FindWorker([&](const Member& each) { return each.report.instance() == instance; });
    return worker == nullptr ? "" : worker->Name();
  };
  if (Trained()) {
    const std::string chief = name_of(plan_.chief());
    return chief.empty() ? "no worker is free to run the chief trainer"
                         : fmt::format("the chief trainer, on {}, has yet to exit", chief);
  }
  if (needs_checkpoint) return "the last checkpoint has yet to arrive";
  if (between_stages) {
    const std::string runner = name_of(plan_.runner());
    if (!runner.empty())
      return fmt::format("a call that runs once, on {}, has yet to return", runner);
    const std::string chief = name_of(plan_.chief());
    return chief.empty()
               ? "no worker has a running trainer"
               : fmt::format("the trainers have yet to begin a loop, or the chief, on {}, to exit",
                             chief);
  }
  const Member* leader = Leader();
  std::string lead = leader != nullptr ? leader->report.waiting() : "";
  if (lead.empty()) lead = Churn();
  const Member* silent =
      members_.FindWorker([&](const Member& worker) { return members_.IsSilent(worker); });
  if (lead.empty() || silent == nullptr) return lead;
  return fmt::format("{}; {} has stopped answering", lead, silent->Name());
}

}  // namespace paceline
