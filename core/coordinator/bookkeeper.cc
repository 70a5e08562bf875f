#include "core/coordinator/bookkeeper.h"

#include <algorithm>
#include <chrono>
#include <optional>
#include <string>
#include <utility>

#include "core/base/status_macros.h"
#include "core/runtime/meter.h"

namespace paceline {
namespace {

constexpr Duration kDirectoryCheckInterval = std::chrono::milliseconds(250);
constexpr Duration kLedgerSyncInterval = std::chrono::seconds(1);

}  // namespace

absl::Status Bookkeeper::Claim() {
  RETURN_IF_ERROR(job_.directory.Claim());
  job_.state_retry.OnDone();
  job_.progress = Progress(job_.directory.ledger()->written());
  journal_.Open();

  pb::Plan& plan = job_.Amend();
  plan.set_under_review(job_.directory.under_review());
  *plan.mutable_sources() = job_.directory.state().history().sources();
  plan.set_job(job_.directory.state().job().id());
  plan.set_incarnation(job_.directory.state().incarnation());
  *plan.mutable_spec() = job_.directory.spec();
  *plan.mutable_stages() = job_.directory.state().stages();
  *plan.mutable_spreads() = job_.directory.state().spreads();
  *plan.mutable_chunk_servers() = job_.directory.state().chunk_servers();
  if (job_.directory.state().has_group()) *plan.mutable_group() = job_.directory.state().group();
  if (job_.directory.newest() != nullptr) {
    *plan.mutable_declaration() = job_.directory.newest()->declaration();
    plan.set_frozen_checksum(job_.directory.newest()->survey().frozen_checksum());
  }
  job_.env.meter().tracer().Follow(plan);
  return absl::OkStatus();
}

absl::Status Bookkeeper::CheckDirectory() {
  if (job_.env.Now() < next_directory_check_) return absl::OkStatus();
  next_directory_check_ = job_.env.Now() + kDirectoryCheckInterval;
  return job_.directory.CheckInPlace();
}

absl::Status Bookkeeper::WriteLedger() {
  Ledger& ledger = *job_.directory.ledger();
  RETURN_IF_ERROR(ledger.Write());
  if (const std::optional<absl::Status> synced = syncing_.Take()) {
    has_failed_to_sync_ = !synced->ok();
    RETURN_IF_ERROR(*synced);
    ledger.OnSynced();
    next_ledger_sync_ = job_.env.Now() + kLedgerSyncInterval;
  }
  if (ledger.durable() == ledger.written()) {
    has_failed_to_sync_ = false;
  } else if (!syncing_.busy() && job_.env.Now() >= next_ledger_sync_) {
    ledger.OnSyncBegun();
    syncing_.Start(ledger.SyncWork());
  }
  if (!has_failed_to_sync_) job_.ledger_retry.OnDone();
  return absl::OkStatus();
}

absl::Status Bookkeeper::SaveRetired() {
  if (std::ranges::equal(job_.members.retired(), job_.directory.state().retired()))
    return absl::OkStatus();
  pb::JobState state = job_.directory.state();
  state.mutable_retired()->Assign(job_.members.retired().begin(), job_.members.retired().end());
  return job_.Save(state);
}

void Bookkeeper::Publish() {
  pb::Message durable = job_.fence().Within(job_.directory.state().group().number()).Stamp();
  durable.mutable_durable()->set_ledger_step(job_.directory.ledger()->durable());
  durable.mutable_durable()->set_checkpoint_step(job_.checkpoint_step());
  durable.mutable_durable()->set_wanted_step(checkpointer_.wanted_step());
  const std::string news = durable.SerializeAsString();

  std::optional<pb::Message> plan;
  job_.members.ForEachConnected([&](Member& member) {
    if (std::exchange(member.plan_sequence, job_.plan().sequence()) != job_.plan().sequence()) {
      if (!plan) *plan.emplace(job_.fence().Stamp()).mutable_plan() = job_.plan();
      job_.env.Send(member.link, *plan);
    }
    const bool holds =
        member.report.role() == pb::ROLE_PS && !HasServerCopies(job_.plan())
            ? holder_watch_.HoldsItsShard(member)
            : member.report.group_status().last_group_with_state() == durable.group() &&
                  member.generation == job_.fence().generation && durable.group() != 0;
    // A commit may have deleted the checkpoint that is still the newest here.
    if (holds && !checkpointer_.committing() && member.durable != news) {
      member.durable = news;
      job_.env.Send(member.link, durable);
    }
  });
}

}  // namespace paceline
