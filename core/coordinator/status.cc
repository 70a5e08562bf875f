#include "core/coordinator/status.h"

#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "core/membership/state_targets.h"
#include "core/model/checks.h"
#include "core/runtime/identity.h"
#include "core/spec/strategy.h"
#include "proto/status.pb.h"

namespace paceline {
namespace {

void DescribeFindings(const pb::Findings& findings, pb::Status& status) {
  status.set_mismatches(findings.mismatches());
  *status.mutable_quarantines() = findings.quarantines();
  for (const pb::Quarantine& each : findings.quarantines()) {
    status.add_warnings(fmt::format("{} is quarantined on {}, where it miscomputed by step {}",
                                    ProcessName(pb::ROLE_WORKER, each.worker()), each.node(),
                                    each.step()));
  }
  if (findings.inexact().empty()) return;
  status.set_not_repeatable_because(findings.inexact());
  status.add_warnings("the job is not repeatable, because " + findings.inexact());
}

}  // namespace

void StatusWriter::Describe(bool leaving, pb::Status& status) const {
  status.set_name(job_.directory.state().job().name());
  status.set_state(State(leaving));
  status.set_ready(job_.directory.claimed());
  job_.progress.Describe(status, job_.env.Now());
  status.set_generation(job_.directory.state().generation());
  status.set_incarnation(job_.directory.state().incarnation());
  status.set_workers(job_.members.ConnectedWorkers());
  if (const pb::Strategy strategy = job_.directory.spec().strategy();
      strategy != pb::STRATEGY_AUTO) {
    status.set_strategy(StrategyWord(strategy));
  }
  if (const pb::Manifest* newest = job_.directory.newest()) {
    status.set_steps(HasUnknownLength(job_.plan())
                         ? Step{}
                         : ExpectedLastStep(job_.plan(), job_.progress.step()));
    status.set_checkpoint_step(newest->step());
  }

  if (job_.directory.under_review()) status.set_under_review(true);
  if (const Ledger* ledger = job_.directory.ledger()) {
    status.set_skipped_steps(ledger->bad_steps().skipped());
    status.set_rollbacks(job_.directory.state().history().rollbacks());
    status.set_checked_micro_batches(ledger->checked_micro_batches());
  }
  DescribeFindings(job_.directory.findings(), status);
  for (const std::string& loss : job_.directory.losses()) status.add_warnings(loss);
  for (const DiskRetry* retry : {&job_.state_retry, &job_.ledger_retry, &job_.checkpoint_retry}) {
    if (!retry->trouble().empty()) status.add_warnings(retry->trouble());
  }
  journal_.Describe(status);

  if (!ending_.result()) {
    if (job_.directory.claimed()) {
      status.set_has_all_copies(HasAllCopies());
      status.set_group_workers(job_.plan().group().open() ? job_.plan().group().members_size() : 0);
    }
    for (const std::string& name : job_.members.Frozen()) status.add_frozen(name);
    const Member* leader = holder_watch_.Intact() ? holder_watch_.Leader() : nullptr;
    if (leader != nullptr && !job_.members.IsSilent(*leader)) {
      status.set_awaits(leader->report.vitals().awaits());
    }
    return status.set_waiting(Awaited());
  }
  const pb::Result& result = *ending_.result();
  if (result.has_message()) status.set_message(result.message());
  if (!result.weights_digest().empty()) status.set_weights_digest(result.weights_digest());
  *status.mutable_metrics() = result.metrics();
  if (result.has_skipped_steps()) status.set_skipped_steps(result.skipped_steps());
  if (result.has_rollbacks()) status.set_rollbacks(result.rollbacks());
  if (result.has_checked_micro_batches()) {
    status.set_checked_micro_batches(result.checked_micro_batches());
  }
}

std::string StatusWriter::State(bool leaving) const {
  if (ending_.result()) return ending_.result()->state();
  if (leaving) return "Stopping";
  if (job_.directory.under_review()) return "Starting";
  if (job_.Trained()) return "Finishing";
  if (holder_watch_.Intact()) return "Running";
  const bool has_run = job_.has_group() ? job_.progress.step() > 0 : job_.plan().open();
  return has_run || job_.directory.state().generation() > 1 ? "Recovering" : "Starting";
}

std::string StatusWriter::ServerTroubles() const {
  std::vector<std::string> troubles;
  for (uint32_t i = 0; i < job_.servers; ++i) {
    const Member* server = job_.members.Server(i);
    const char* trouble = server == nullptr                ? "is not connected"
                          : job_.members.IsSilent(*server) ? "has stopped answering"
                          : job_.members.IsHeldUp(*server)
                              ? "is alive, but its event loop is held up"
                          : !holder_watch_.HoldsItsShard(*server) ? "does not hold its shard yet"
                                                                  : nullptr;
    if (trouble != nullptr) troubles.push_back(fmt::format("ps-{} {}", i, trouble));
  }
  return fmt::format("{}", fmt::join(troubles, ", "));
}

// Whether each chunk has as many copies as it should, among the processes that there are.
bool StatusWriter::HasAllCopies() const {
  if (!holder_watch_.Intact() || !ServerTroubles().empty()) return false;
  const pb::WorkerGroup& group = job_.plan().group();
  if (!job_.has_group() && !HasServerCopies(job_.plan())) return true;
  const auto is_playing = [&](const pb::WorkerGroup::ServerCopy& copy) {
    return holder_watch_.Playing({pb::ROLE_PS, copy.index()}) != nullptr;
  };
  return group.open() && !LacksCopies(holder_watch_.Scene()) &&
         group.copies_size() == job_.plan().chunk_servers_size() &&
         std::ranges::all_of(group.copies(), is_playing);
}

std::string StatusWriter::Awaited() const {
  if (job_.directory.under_review() && job_.directory.claimed()) {
    return job_.members.ConnectedWorkers() == 0
               ? "no worker has joined"
               : "a trainer has yet to show whether it differs from the finished job";
  }
  const bool between_stages =
      IsStaged(job_.plan().declaration()) && job_.progress.step() == LastStep(job_.plan());
  const bool needs_state = !job_.directory.claimed() || !holder_watch_.Intact() || between_stages;
  if (needs_state && !job_.state_retry.trouble().empty())
    return "the disk: " + job_.state_retry.trouble();
  const bool needs_checkpoint =
      job_.directory.newest() == nullptr || IsFinalStep(job_.plan(), job_.progress.step());
  // Only a checkpoint that is written shows that the disk works again, so holders that cannot send
  // theirs are named before it.
  const std::string& disk = job_.CheckpointTrouble();
  const bool needs_holders = job_.directory.newest() != nullptr && !job_.Trained();
  if (needs_checkpoint && !needs_holders && !disk.empty()) return "the disk: " + disk;
  if (generations_.reading_origin()) return "the checkpoint is being read and checked";
  if (!generations_.trouble().empty()) return "the disk: " + generations_.trouble();
  if (finisher_.exporting()) return "the model is being written";
  if (job_.directory.newest() == nullptr) {
    if (checkpointer_.collector() != nullptr) return "the initial weights are being written";
    if (job_.members.ConnectedWorkers() == 0) return "no worker has joined";
    return "a trainer has yet to declare the model and make the initial weights";
  }

  const auto is_free = [&](const Member& worker) {
    return !IsQuarantined(job_.plan(), worker.report.index(), worker.report.node());
  };
  if (job_.members.ConnectedWorkers() > 0 && job_.members.FindWorker(is_free) == nullptr) {
    return "every worker is quarantined: add one, move one, or set check.fraction to 0";
  }
  // With copies, steps go on without a server that is in trouble, once it is out of the group.
  const auto holds_up = [&](const pb::WorkerGroup::ServerCopy& copy) {
    const Member* server = job_.members.Server(copy.index());
    return server == nullptr || job_.members.IsSilent(*server) || job_.members.IsHeldUp(*server);
  };
  const bool spares_servers = holder_watch_.Failover() && holder_watch_.ServersAreIntact() &&
                              job_.plan().group().open() &&
                              std::ranges::none_of(job_.plan().group().copies(), holds_up);
  // A new server gets its chunks only in a group, which cannot open without the workers' state.
  const bool awaits_worker = holder_watch_.Failover() && !holder_watch_.WorkersAreIntact() &&
                             GroupPicker::AbsentHolder(holder_watch_.Scene()) != nullptr;
  if (awaits_worker) return regrouper_.Awaited();
  if (std::string troubles = ServerTroubles(); !troubles.empty() && !spares_servers)
    return troubles;
  if (job_.has_group() || HasServerCopies(job_.plan())) {
    if (std::string awaited = regrouper_.Awaited(); !awaited.empty()) return awaited;
  }

  const auto name_of = [&](uint64_t instance) {
    const Member* worker = job_.members.FindWorker(
        [&](const Member& each) { return each.report.instance() == instance; });
    return worker == nullptr ? "" : worker->Name();
  };
  if (job_.Trained()) {
    const std::string chief = name_of(job_.plan().chief());
    return chief.empty() ? "no worker is free to run the chief trainer"
                         : fmt::format("the chief trainer, on {}, has yet to exit", chief);
  }
  if (needs_checkpoint)
    return disk.empty() ? "the last checkpoint has yet to arrive" : "the disk: " + disk;
  if (between_stages) {
    const std::string runner = name_of(job_.plan().runner());
    if (!runner.empty())
      return fmt::format("a call that runs once, on {}, has yet to return", runner);
    const std::string chief = name_of(job_.plan().chief());
    return chief.empty()
               ? "no worker has a running trainer"
               : fmt::format("the trainers have yet to begin a loop, or the chief, on {}, to exit",
                             chief);
  }
  const Member* leader = holder_watch_.Leader();
  std::string waiting = leader != nullptr ? leader->report.waiting() : "";
  if (waiting.empty()) waiting = regrouper_.Churn();
  const Member* silent =
      job_.members.FindWorker([&](const Member& worker) { return job_.members.IsSilent(worker); });
  if (waiting.empty() || silent == nullptr) return waiting;
  return fmt::format("{}; {} has stopped answering", waiting, silent->Name());
}

}  // namespace paceline
