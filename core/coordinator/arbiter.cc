#include "core/coordinator/arbiter.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "core/base/status_macros.h"
#include "core/coordinator/divergence.h"
#include "core/coordinator/mismatch_text.h"
#include "core/model/checks.h"
#include "core/runtime/identity.h"
#include "core/telemetry/events.h"

namespace paceline {
namespace {

// Fewer cannot outvote one of them.
constexpr size_t kFewestForAMajority = 3;

bool IsWellFormed(const pb::Mismatch& mismatch) {
  const auto is_empty = [](const auto& opinion) { return opinion.witnesses().empty(); };
  return mismatch.opinions_size() >= (mismatch.kind() == pb::Mismatch::KIND_JUMP ? 1 : 2) &&
         std::ranges::none_of(mismatch.opinions(), is_empty);
}

// Takes out the quarantines that a script may have brought about.
std::vector<pb::Quarantine> Lift(const pb::Findings& before, pb::Findings& findings) {
  std::vector<pb::Quarantine> lifted;
  findings.clear_quarantines();
  for (const pb::Quarantine& each : before.quarantines()) {
    const bool is_of_the_case =
        before.open_case().suspect() == ProcessName(pb::ROLE_WORKER, each.worker());
    if (each.confirmed() && !is_of_the_case) {
      *findings.add_quarantines() = each;
    } else {
      lifted.push_back(each);
    }
  }
  return lifted;
}

}  // namespace

void Arbiter::OnReport(const Member& member) {
  if (member.generation != job_.fence().generation || holder_watch_.must_roll_back()) return;
  const pb::Report& report = member.report;
  if (!pending_ && report.has_mismatch() && IsWellFormed(report.mismatch())) {
    pending_ = report.mismatch();
  }
  if (!diverged_at_ && !report.group_status().checksums().empty() &&
      !FindDivergence(ReplicaChecksums()).empty()) {
    diverged_at_ = job_.env.Now();
  }
}

void Arbiter::OnRecord(const pb::StepRecord& record) {
  if (!trust_ || deliberating() || findings().must_go_back()) return;
  FollowGeneration();
  trust_->OnRecord(record, [this](uint32_t trainer) { return IsGone(trainer); });
  if (record.check().has_inexact()) NoteInexact(record.check().inexact());
}

absl::Status Arbiter::Advance() {
  if (!std::exchange(is_open_, true)) Open();
  FollowGeneration();
  if (findings().must_go_back()) holder_watch_.RequireRollback();
  WatchReplay();
  if (diverged_at_ && !pending_) WatchReplicas();
  if (pending_ && !ending_.result() && !AwaitsSuspect(*pending_)) {
    RETURN_IF_ERROR(Decide(*pending_));
    pending_.reset();
    diverged_at_.reset();
  }
  if (!deliberating() && !holder_watch_.must_roll_back()) {
    if (trust_) job_.directory.SetTrustedStep(trust_->trusted());
    if (findings().has_open_case() &&
        job_.directory.ledger()->written() > findings().open_case().step()) {
      job_.directory.AmendHistory().mutable_findings()->clear_open_case();
    }
  }
  AmendPlan();
  return absl::OkStatus();
}

void Arbiter::Open() {
  const pb::JobSpec& spec = job_.directory.spec();
  opened_ = job_.env.Now();
  generation_ = job_.fence().generation;
  revisions_ = job_.directory.state().history().revisions_size() -
               (job_.directory.spec_changes().empty() ? 0 : 1);
  if (!HasChecks(spec)) {
    if (!findings().must_go_back()) job_.directory.SetTrustedStep(std::nullopt);
    if (findings().quarantines().empty()) return;
    return job_.directory.AmendHistory().mutable_findings()->clear_quarantines();
  }
  const Step trusted =
      findings().has_trusted_step() ? Step{findings().trusted_step()} : job_.checkpoint_step();
  trust_.emplace(trusted, spec.workers().replicas() * spec.workers().trainers());
  job_.directory.SetTrustedStep(trusted);
  if (spec.gpu().reduction() == pb::GpuSpec::REDUCTION_NCCL) {
    NoteInexact("NCCL adds its gradients in an order of its own");
  }
}

// What was found in the last generation has been acted on, or will be found again.
void Arbiter::FollowGeneration() {
  if (std::exchange(generation_, job_.fence().generation) == job_.fence().generation) return;
  if (trust_) trust_->GoBackTo(job_.checkpoint_step());
  pending_.reset();
  diverged_at_.reset();
}

void Arbiter::WatchReplay() {
  const std::optional<Step> step = job_.directory.ledger()->replay().TakeDifference();
  const bool may_differ = !findings().inexact().empty() ||
                          job_.directory.state().history().revisions_size() > revisions_;
  if (!step || !trust_ || may_differ || pending_ || holder_watch_.must_roll_back()) return;
  pending_.emplace().set_kind(pb::Mismatch::KIND_REPLAY);
  pending_->set_step(*step);
}

// The checksums come one by one, and it takes all of them to see whether one worker stands alone.
void Arbiter::WatchReplicas() {
  const std::vector<const pb::Checksums*> all = ReplicaChecksums();
  const uint32_t each = job_.directory.spec().workers().trainers();
  std::optional<pb::Mismatch> mismatch = AsMismatch(all, each, findings().trusted_step() > 0);
  if (!mismatch || holder_watch_.must_roll_back()) return diverged_at_.reset();
  const size_t workers = GroupPicker::Holders(holder_watch_.Scene()).size();
  size_t witnesses = 0;
  for (const auto& opinion : mismatch->opinions()) witnesses += opinion.witnesses_size();
  if (trust_ && workers >= kFewestForAMajority && witnesses < workers * each &&
      job_.env.Now() < *diverged_at_ + job_.members.timeouts().absence) {
    return;
  }
  pending_ = std::move(mismatch);
}

// A new coordinator may hear of a mismatch before it hears from the worker at fault.
bool Arbiter::AwaitsSuspect(const pb::Mismatch& mismatch) const {
  if (job_.env.Now() >= opened_ + job_.members.timeouts().absence) return false;
  const Verdict verdict = Judge(mismatch, findings());
  return verdict.kind == Verdict::Kind::kQuarantine && FindWorker(verdict.suspect) == nullptr;
}

const Member* Arbiter::FindWorker(const std::string& name) const {
  return job_.members.FindWorker([&](const Member& each) { return each.Name() == name; });
}

absl::Status Arbiter::Decide(const pb::Mismatch& mismatch) {
  const pb::Findings before = findings();
  Verdict verdict = Judge(mismatch, before);
  if (verdict.kind == Verdict::Kind::kExpected) {
    job_.env.Log(Severity::kInfo,
                 fmt::format("the steps from {} on were wrong the first time", mismatch.step()));
    return absl::OkStatus();
  }
  if (!trust_) verdict.kind = Verdict::Kind::kFail;
  pb::Findings& after = verdict.findings;
  after.set_mismatches(after.mismatches() + 1);
  after.set_must_go_back(trust_.has_value());
  std::vector<pb::Quarantine> lifted;
  if (verdict.kind == Verdict::Kind::kFail) lifted = Lift(before, after);
  if (verdict.kind == Verdict::Kind::kQuarantine) {
    const Member* worker = FindWorker(verdict.suspect);
    if (worker == nullptr) {
      verdict.kind = Verdict::Kind::kInquire;  // It is gone, and its successor gets its own trial.
    } else {
      pb::Quarantine& quarantine = *after.add_quarantines();
      quarantine.set_worker(worker->report.index());
      quarantine.set_node(worker->report.node());
      quarantine.set_step(mismatch.step());
      quarantine.set_confirmed(verdict.confirmed);
    }
  }
  pb::JobState state = job_.directory.state();
  *state.mutable_history()->mutable_findings() = after;
  RETURN_IF_ERROR(job_.Save(state));

  Announce(mismatch, verdict, lifted);
  if (verdict.kind != Verdict::Kind::kFail) {
    holder_watch_.RequireRollback();
  } else if (const std::string divergence = FindDivergence(ReplicaChecksums());
             mismatch.kind() == pb::Mismatch::KIND_REPLICAS && !divergence.empty()) {
    ending_.End("Failed", kExitBadInput, divergence);
  } else {
    // Hyperparameters end the job as when a holder sees them differ.
    const bool is_bad_input =
        !job_.directory.spec().has_model() && !HasOtherHyperparameters(mismatch);
    ending_.End("Failed", is_bad_input ? kExitBadInput : kExitFailed,
                ExplainFailure(mismatch, before, job_.plan()));
  }
  return absl::OkStatus();
}

void Arbiter::Announce(const pb::Mismatch& mismatch, const Verdict& verdict,
                       const std::vector<pb::Quarantine>& lifted) {
  const auto note = [&](pb::Event event) {
    job_.env.Log(Severity::kWarning, event.text());
    journal_.Note(std::move(event));
  };
  const bool blames = verdict.kind != Verdict::Kind::kFail;
  note(MakeEvent(pb::Event::KIND_MISMATCH, DescribeMismatch(mismatch, job_.plan().declaration()),
                 blames ? verdict.suspect : ""));
  if (verdict.kind == Verdict::Kind::kQuarantine) {
    note(MakeEvent(pb::Event::KIND_QUARANTINED,
                   fmt::format("{} on {} is quarantined: it alone differs, {}", verdict.suspect,
                               findings().quarantines().rbegin()->node(),
                               verdict.is_repeated ? "with a fresh trainer too"
                                                   : "after checks that it had passed"),
                   verdict.suspect));
  }
  for (const pb::Quarantine& each : lifted) {
    const std::string name = ProcessName(pb::ROLE_WORKER, each.worker());
    note(MakeEvent(
        pb::Event::KIND_QUARANTINED,
        fmt::format("the quarantine of {} is lifted: results differ without it too", name), name,
        "lifted"));
  }
}

void Arbiter::AmendPlan() {
  const pb::Plan& plan = job_.plan();
  const uint64_t inquiry_step = findings().open_case().step();
  const bool inexact = !findings().inexact().empty();
  if (plan.inquiry_step() == inquiry_step && plan.inexact() == inexact &&
      plan.quarantines_size() == findings().quarantines_size()) {
    return;
  }
  pb::Plan& amended = job_.Amend();
  amended.set_inquiry_step(inquiry_step);
  *amended.mutable_quarantines() = findings().quarantines();
  amended.set_inexact(inexact);
}

void Arbiter::NoteInexact(const std::string& why) {
  if (!findings().inexact().empty()) return;
  job_.directory.AmendHistory().mutable_findings()->set_inexact(why);
  job_.env.Log(Severity::kWarning, "the job is not repeatable, because " + why);
}

bool Arbiter::IsGone(uint32_t trainer) const {
  const uint32_t index = trainer / job_.directory.spec().workers().trainers();
  const Member* worker = job_.members.Worker(index);
  if (worker != nullptr && IsQuarantined(job_.plan(), index, worker->report.node())) return true;
  return job_.members.IsPresumedDead(pb::ROLE_WORKER, index,
                                     worker != nullptr ? worker->report.instance() : 0);
}

std::vector<const pb::Checksums*> Arbiter::ReplicaChecksums() const {
  std::vector<const pb::Checksums*> all;
  for (const Member* holder : GroupPicker::Holders(holder_watch_.Scene())) {
    for (const pb::Checksums& each : holder->report.group_status().checksums())
      all.push_back(&each);
  }
  return all;
}

}  // namespace paceline
