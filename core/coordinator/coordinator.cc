#include "core/coordinator/coordinator.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "core/coordinator/events.h"
#include "core/insight/meter.h"
#include "core/node/membership.h"
#include "core/spec/job_spec.h"
#include "core/status_macros.h"

namespace paceline {
namespace {

// Every deadline here is coarse, so one slow tick serves them all.
constexpr Duration kTick = std::chrono::milliseconds(250);
constexpr size_t kMaxWarnings = 32;
constexpr Duration kLedgerSyncInterval = std::chrono::seconds(1);
// The lead sends a step's line within milliseconds, unless it is gone.
constexpr Duration kLedgerPatience = std::chrono::seconds(1);
// Long enough for a member that lost the last coordinator to dial again and hear the news.
constexpr Duration kLinger = std::chrono::milliseconds(750);

}  // namespace

Coordinator::Coordinator(Environment& env, JobDirectory directory, Identity self)
    : env_(env),
      self_(std::move(self)),
      directory_(std::move(directory)),
      servers_(ServerCount(directory_.spec())),
      members_(env, directory_.state()),
      picker_(env.Now()),
      budgets_(self_.memory_bytes),
      progress_(checkpoint_step()),
      ledger_chore_(env),
      checkpoint_chore_(env),
      state_chore_(env) {
  plan_.set_name(directory_.state().job().name());
  env.meter().tracer().Follow(plan_);
  if (const std::optional<pb::Result>& result = directory_.success()) {
    ending_ = {*result, kExitSucceeded, env.Now() + kLinger};
  }
}

Slice Coordinator::Place(LinkId link, const pb::Message& message, size_t bytes) {
  if (message.has_trace()) return bytes <= kMaxTraceBytes ? HeapSlice(bytes) : Slice();
  Download* download = collection_ ? collection_->download(link) : nullptr;
  if (download == nullptr || !fence().Admits(message) || !message.has_chunk()) return {};
  return download->Place(message.chunk(), bytes);
}

void Coordinator::OnMessage(LinkId link, const pb::Message& message, Slice payload) {
  if (message.has_report()) {
    if (const Member* member = members_.OnReport(link, message)) OnReport(*member);
    return;
  }
  if (!directory_.claimed() || !fence().Admits(message)) return;
  for (const pb::StepRecord& record : message.records().records()) {
    // A worker that was left behind may have taken a step that the others have had to take again.
    if (servers_ == 0 && message.lineup() != directory_.state().lineup().number()) break;
    OnRecord(record);
  }
  if (message.has_trace()) OnTrace(link, message.trace(), payload);
  if (message.has_mishap()) {
    mishaps_.Add(message.mishap());
    Fail(mishaps_.failure(), Step{message.mishap().step() - 1});
  }
  if (message.has_fetch()) OnFetch(link, message.fetch());
  if (Download* download = collection_ ? collection_->download(link) : nullptr) {
    if (message.has_chunk()) download->OnChunk(message.chunk(), std::move(payload));
  }
}

void Coordinator::OnClosed(LinkId link) { members_.OnClosed(link); }

void Coordinator::OnTerminate() {
  RequestCheckpoint();
  leave_by_ = std::min(leave_by_, env_.Now() + kCheckpointGrace);
}

void Coordinator::Stop() {
  stop_everyone_ = true;
  OnTerminate();
}

Step Coordinator::RequestCheckpoint() {
  wanted_step_ = std::max(wanted_step_, progress_.step());
  return progress_.step();
}

Time Coordinator::Advance() {
  members_.Tick();
  // First, so that a fault is noted before what it brings about, and a step before the ledger has
  // it: a successor goes on from the ledger.
  KeepChronicle();
  if (!ending_ && failure_ && (progress_.step() >= failure_->after || env_.Now() >= failure_->by)) {
    End("Failed", kExitFailed, failure_->message);
  }
  if (!ending_) {
    if (const absl::Status status = Work(); !status.ok()) {
      End("Failed", absl::IsDataLoss(status) ? kExitFailed : kExitBadInput,
          std::string(status.message()));
    }
  }
  if (!ending_ && directory_.claimed()) KeepBudgets();
  if (!ending_) MaybeHalt();
  if (!ending_) MaybeLeave();
  if (ending_) {
    Linger(*ending_);
  } else if (directory_.claimed()) {
    Publish();
  }
  KeepChronicle();
  return env_.Now() + kTick;
}

void Coordinator::OnReport(const Member& member) {
  const pb::Report& report = member.report;
  if (ending_) return;
  if (report.role() == pb::ROLE_PS) {
    if (member.generation != fence().generation) return;
    wanted_step_ = std::max(wanted_step_, Step{report.durable().wanted_step()});
  } else if (!report.refusal().empty()) {
    // An unfit worker must not end a job that others can do, or have begun.
    const auto may_fit = [](const Member& other) { return other.report.refusal().empty(); };
    if (directory_.newest() == nullptr && members_.FindWorker(may_fit) == nullptr) {
      return End("Failed", kExitBadInput, report.refusal());
    }
    last_refusal_ = report.refusal();
    return members_.Dismiss(member.link, kExitBadInput, report.refusal());
  }
  for (const std::string& warning : report.warnings()) {
    if (warnings_.size() < kMaxWarnings) warnings_.insert(warning);
  }
  Fail(report.failure(), Step{report.step()});
}

void Coordinator::Fail(const std::string& message, Step after) {
  if (!message.empty() && !failure_) failure_ = {message, after, env_.Now() + kLedgerPatience};
}

absl::Status Coordinator::Work() {
  if (!directory_.claimed()) RETURN_IF_ERROR(state_chore_.Try([&] { return Claim(); }));
  if (!directory_.claimed()) return absl::OkStatus();
  RETURN_IF_ERROR(ledger_chore_.Try([&] { return KeepLedger(); }));
  if (directory_.newest() == nullptr) {
    RETURN_IF_ERROR(checkpoint_chore_.Try([&] { return MakeFirstCheckpoint(); }));
    if (directory_.newest() == nullptr) return absl::OkStatus();
  }
  RETURN_IF_ERROR(state_chore_.Try([&] { return MaybeRollBack(); }));
  MaybeOpen();
  RETURN_IF_ERROR(state_chore_.Try([&] { return MaybeChangeLineup(); }));
  if (must_roll_back_) RETURN_IF_ERROR(state_chore_.Try([&] { return MaybeRollBack(); }));
  MaybeOpen();
  RETURN_IF_ERROR(state_chore_.Try([&] { return MaybeRecordStage(); }));
  RETURN_IF_ERROR(
      checkpoint_chore_.Try([&] { return Trained() ? MaybeFinish() : MaybeCheckpoint(); }));
  return state_chore_.Try([&] { return KeepRetired(); });
}

absl::Status Coordinator::Claim() {
  RETURN_IF_ERROR(directory_.Claim());
  state_chore_.OnDone();
  progress_ = Progress(directory_.ledger()->written());
  env_.meter().OnStep(progress_.step());
  chronicle_ = std::make_unique<Chronicle>(env_, directory_.files(), directory_.root(),
                                           directory_.state().incarnation(), progress_.step());
  pb::Plan& plan = Amend();
  plan.set_incarnation(directory_.state().incarnation());
  *plan.mutable_spec() = directory_.spec();
  *plan.mutable_stages() = directory_.state().stages();
  *plan.mutable_spreads() = directory_.state().spreads();
  if (directory_.state().has_lineup()) *plan.mutable_lineup() = directory_.state().lineup();
  if (directory_.newest() != nullptr) {
    *plan.mutable_declaration() = directory_.newest()->declaration();
  }
  env_.meter().tracer().Follow(plan);
  return absl::OkStatus();
}

absl::Status Coordinator::KeepLedger() {
  Ledger& ledger = *directory_.ledger();
  RETURN_IF_ERROR(ledger.Write());
  if (ledger.durable() < ledger.written() && env_.Now() >= next_ledger_sync_) {
    RETURN_IF_ERROR(ledger.Sync());
    next_ledger_sync_ = env_.Now() + kLedgerSyncInterval;
  }
  ledger_chore_.OnDone();
  return absl::OkStatus();
}

absl::Status Coordinator::KeepRetired() {
  if (std::ranges::equal(members_.retired(), directory_.state().retired())) return absl::OkStatus();
  pb::JobState state = directory_.state();
  state.mutable_retired()->Assign(members_.retired().begin(), members_.retired().end());
  RETURN_IF_ERROR(directory_.Save(state));
  state_chore_.OnDone();
  return absl::OkStatus();
}

absl::Status Coordinator::MaybeFinish() {
  if (must_roll_back_) return absl::OkStatus();
  if (digest_.empty()) {
    absl::StatusOr<std::string> digest = directory_.WriteModel();
    must_roll_back_ = absl::IsDataLoss(digest.status());
    if (!digest.ok()) return must_roll_back_ ? absl::OkStatus() : digest.status();
    digest_ = *std::move(digest);
    checkpoint_chore_.OnDone();
  }
  const Member* finished = members_.FindWorker([&](const Member& worker) {
    return worker.report.has_results() && worker.generation == fence().generation;
  });
  const bool staged = IsStaged(plan_.declaration());  // Then its end is the chief's exit.
  if (finished == nullptr && !staged) {
    AppointChief([](const pb::Report& report) { return report.can_finish(); });
    return absl::OkStatus();
  }

  pb::Result result;
  result.set_state("Succeeded");
  result.set_step(checkpoint_step());
  result.set_weights_digest(digest_);
  *result.mutable_metrics() =
      staged ? plan_.stages().rbegin()->metrics() : finished->report.results().logged();
  RETURN_IF_ERROR(directory_.WriteResult(result));
  checkpoint_chore_.OnDone();
  env_.Log(Severity::kInfo, "the job has succeeded");
  chronicle_->AddResults(result.metrics(), checkpoint_step());
  Note(MakeEvent(pb::Event::KIND_ENDED, "the job has succeeded", "", result.state()));
  ending_ = {std::move(result), kExitSucceeded, env_.Now() + kLinger};
  return absl::OkStatus();
}

void Coordinator::KeepBudgets() {
  if (const absl::Status fits = budgets_.Review(directory_, plan_, members_); !fits.ok()) {
    return End("Failed", kExitBadInput, std::string(fits.message()));
  }
  if (budgets_.allowance().SerializeAsString() != plan_.allowance().SerializeAsString()) {
    *Amend().mutable_allowance() = budgets_.allowance();
  }
}

void Coordinator::MaybeHalt() {
  const Member* leader = Intact() ? Leader() : nullptr;
  if (leader == nullptr || !leader->report.has_halt()) return;
  const pb::Halt& halt = leader->report.halt();
  if (checkpoint_step() >= halt.step()) End("Failed", kExitFailed, halt.reason());
}

void Coordinator::MaybeLeave() {
  if (leave_by_ == kNever) return;
  const bool may_come = Intact() && CheckpointTrouble().empty() && env_.Now() < leave_by_;
  if (checkpoint_step() < wanted_step_ && may_come) return;
  if (stop_everyone_) {
    End("Stopped", kExitInterrupted, "the job was stopped on request");
  } else {
    Note(MakeEvent(pb::Event::KIND_ENDED, "the coordinator was asked to exit", "", "Stopped"));
    env_.Exit(kExitInterrupted);
  }
}

void Coordinator::Publish() {
  pb::Message durable = fence().Within(directory_.state().lineup().number()).Stamp();
  durable.mutable_durable()->set_ledger_step(directory_.ledger()->durable());
  durable.mutable_durable()->set_checkpoint_step(checkpoint_step());
  durable.mutable_durable()->set_wanted_step(wanted_step_);
  const std::string news = durable.SerializeAsString();

  std::optional<pb::Message> plan;
  members_.ForEachConnected([&](Member& member) {
    if (std::exchange(member.plan_sequence, plan_.sequence()) != plan_.sequence()) {
      if (!plan) *plan.emplace(fence().Stamp()).mutable_plan() = plan_;
      env_.Send(member.link, *plan);
    }
    const bool holds = member.report.role() == pb::ROLE_PS
                           ? HoldsItsShard(member)
                           : member.report.standing().state_of() == durable.lineup() &&
                                 member.generation == fence().generation && durable.lineup() != 0;
    if (holds && member.durable != news) {
      member.durable = news;
      env_.Send(member.link, durable);
    }
  });
}

void Coordinator::End(std::string state, ExitStatus status, std::string message) {
  env_.Log(Severity::kWarning, fmt::format("{}: {}", state, message));
  Note(MakeEvent(pb::Event::KIND_ENDED, message, "", state));
  collection_.reset();
  Ending& ending = ending_.emplace(Ending{.status = status, .exit_by = env_.Now() + kLinger});
  ending.result.set_state(std::move(state));
  ending.result.set_step(progress_.step());
  ending.result.set_message(std::move(message));
  if (!directory_.claimed()) return;
  absl::Status written = directory_.ledger()->Write();
  if (status != kExitInterrupted) written.Update(directory_.WriteResult(ending.result));
  if (!written.ok()) env_.Log(Severity::kWarning, std::string(written.message()));
}

void Coordinator::Linger(const Ending& ending) {
  members_.ForEachConnected([&](Member& member) {
    if (std::exchange(member.dismissed, true)) return;
    members_.Dismiss(member.link, kExitSucceeded, "the job is over: " + ending.result.state());
  });
  if (env_.Now() >= ending.exit_by || leave_by_ != kNever) env_.Exit(ending.status);
}

void Coordinator::AppointChief(bool (*able)(const pb::Report&)) {
  const Member* chief =
      Appoint(plan_.chief(), [&](const Member& worker) { return able(worker.report); });
  if (chief != nullptr && chief->report.instance() != plan_.chief()) {
    Amend().set_chief(chief->report.instance());
  }
}

const Member* Coordinator::Appoint(uint64_t current,
                                   const std::function<bool(const Member&)>& able) const {
  const Member* member = members_.FindWorker([&](const Member& worker) {
    return worker.report.instance() == current && !members_.IsSilent(worker);
  });
  if (member != nullptr) return member;
  return members_.FindWorker(
      [&](const Member& worker) { return able(worker) && !members_.IsSilent(worker); });
}

std::optional<std::vector<const Member*>> Coordinator::Servers() const {
  std::vector<const Member*> servers;
  for (uint32_t i = 0; i < servers_; ++i) {
    if (servers.emplace_back(members_.Server(i)) == nullptr) return std::nullopt;
  }
  return servers;
}

const Member* Coordinator::Leader() const {
  return servers_ > 0 ? members_.Server(0) : FirstMember();
}

bool Coordinator::HoldsItsShard(const Member& server) const {
  return server.generation == fence().generation && server.report.ready();
}

bool Coordinator::ServersAreIntact() const {
  const auto servers = Servers();
  return !must_roll_back_ && fence().generation > 0 && servers &&
         std::ranges::all_of(*servers,
                             [&](const Member* server) { return HoldsItsShard(*server); });
}

bool Coordinator::Intact() const {
  return ServersAreIntact() &&
         (!AllReduces(directory_.spec()) || !LineupPicker::Holders(Scene()).empty());
}

bool Coordinator::Trained() const {
  const pb::Manifest* newest = directory_.newest();
  return newest != nullptr && IsFinalStep(plan_, Step{newest->step()});
}

// A checkpoint commits after its ledger lines, so trouble with those holds it up too.
const std::string& Coordinator::CheckpointTrouble() const {
  return ledger_chore_.trouble().empty() ? checkpoint_chore_.trouble() : ledger_chore_.trouble();
}

Step Coordinator::checkpoint_step() const {
  return Step{directory_.newest() == nullptr ? 0 : directory_.newest()->step()};
}

Fence Coordinator::fence() const {
  return {directory_.state().job().id(), Generation{directory_.state().generation()}};
}

pb::Plan& Coordinator::Amend() {
  plan_.set_sequence(plan_.sequence() + 1);
  return plan_;
}

}  // namespace paceline
