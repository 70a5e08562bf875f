#include "core/worker/trainer.h"

#include <fmt/core.h>
#include <google/protobuf/util/json_util.h>

#include <algorithm>
#include <tuple>
#include <utility>

#include "core/model/agenda.h"
#include "core/model/declaration.h"
#include "core/model/mode.h"
#include "core/node/download.h"
#include "core/node/membership.h"
#include "core/utf8.h"

namespace paceline {
namespace {

constexpr size_t kMaxErrorBytes = 16 << 10;
constexpr size_t kMaxWarningBytes = 1024;
constexpr size_t kMaxTrainerWarnings = 16;
constexpr size_t kMaxRecentRestarts = 4;
constexpr const char* kEarlyExit = "it exited before the job was done";

}  // namespace

Trainer::Trainer(Environment& env, TrainerHost& host, uint32_t index)
    : env_(env), host_(host), index_(index), watch_(env) {}

Time Trainer::Supervise(const pb::Plan& plan) {
  if (!refusal_.empty() || !failure_.empty() || done()) return kNever;
  if (state_ == State::kStopped) {
    if (env_.Now() < since_) return since_;
    Start(plan.spec());
  }
  if (ready() && !checked_ && plan.has_declaration()) CheckAgainst(plan.declaration());
  if (idle() || link_ == LinkId::kNone) return kNever;

  const Time deadline = since_ + FromSeconds(plan.spec().step_timeout_seconds());
  if (env_.Now() < deadline) return deadline;
  if (error_.empty()) {
    stuck_ = true;
    error_ = fmt::format("it was stuck for over stepTimeoutSeconds ({})",
                         plan.spec().step_timeout_seconds());
  }
  Kill();
  return kNever;
}

std::optional<Trainer::Result> Trainer::OnMessage(const pb::Message& message, Slice payload,
                                                  Outbox* outbox) {
  if (message.has_error()) return OnError(Abridge(message.error(), kMaxErrorBytes));
  if (state_ == State::kExiting) return std::nullopt;
  if (looking_up_) {
    error_ = "it spoke out of turn";
    Kill();
    return std::nullopt;
  }
  if (message.has_outcome() && task_) return OnOutcome(message.outcome(), std::move(payload));
  if (message.has_lookup() && has_seen_weights_ && !idle()) {
    OnLookup(message.lookup());
  } else if (message.has_offer() && task_) {
    OnOffer(RangeOf(message.offer()), outbox);
  } else if (message.has_declaration() && state_ == State::kStarting) {
    OnDeclaration(message.declaration());
  } else if (message.has_stage() && state_ == State::kBetween) {
    OnStage(message.stage());
  } else if (message.has_results() && state_ == State::kBetween) {
    Logged logged = message.results().logged();
    Cap(result_names_, logged);
    program_.Log(logged);
  } else if (message.has_trace_events()) {
    if (!watch_.AddEvents(message.trace_events())) {
      Warn(fmt::format("a trace is cut short: a trainer may add {} MiB of events to a step",
                       Tracer::kMaxEventBytes >> 20));
    }
  } else if (message.has_warning()) {
    Warn(message.warning());
  } else {
    error_ = "it spoke out of turn";
    Kill();
  }
  return std::nullopt;
}

std::optional<Trainer::Result> Trainer::OnExit(const TrainerExit& exit, const pb::JobSpec& spec,
                                               Step furthest) {
  link_ = LinkId::kNone;
  const bool between_stages = std::exchange(state_, State::kStopped) == State::kBetween;
  since_ = env_.Now();
  mapped_.clear();
  output_ = {};
  request_.reset();
  looking_up_ = false;
  watch_.Abort();
  std::optional<pb::Task> task = std::exchange(task_, {});
  if (rolled_back_ || !refusal_.empty() || !failure_.empty()) return std::nullopt;
  if (task && results_ && exit.status == 0) {
    state_ = State::kDone;
    return Result{*std::move(task), *std::move(results_)};
  }
  if (between_stages && program_.has_passed_a_loop() && exit.status == 0) {
    state_ = State::kDone;
    return std::nullopt;
  }
  if (exit.status == kExitBadInput && (declaration_.tensors().empty() || !error_.empty())) {
    Refuse(error_.empty() ? "it " + exit.how : error_);
    return std::nullopt;
  }

  const std::string how = exit.status == 0 ? kEarlyExit : "it " + exit.how;
  const pb::Restart::Cause cause = stuck_            ? pb::Restart::CAUSE_STUCK
                                   : !error_.empty() ? pb::Restart::CAUSE_ERROR
                                   : exit.status < 0 ? pb::Restart::CAUSE_KILLED
                                                     : pb::Restart::CAUSE_EXITED;
  Restart(cause, error_.empty() ? how : error_, spec, furthest);
  return std::nullopt;
}

void Trainer::OnEarlyExit(const pb::JobSpec& spec, Step furthest) {
  state_ = State::kStopped;
  since_ = env_.Now();
  Restart(pb::Restart::CAUSE_EXITED, kEarlyExit, spec, furthest);
}

void Trainer::Restart(pb::Restart::Cause cause, const std::string& why, const pb::JobSpec& spec,
                      Step furthest) {
  if (const auto delay = budget_.Spend(furthest, spec.backoff_limit())) {
    env_.Log(Severity::kWarning, fmt::format("restarting {}: {}", Name(), why));
    since_ += *delay;
    if (recent_restarts_.size() == kMaxRecentRestarts) recent_restarts_.pop_front();
    pb::Restart& restart = recent_restarts_.emplace_back();
    restart.set_trainer(index_);
    restart.set_number(++restarts_);
    restart.set_cause(cause);
    restart.set_text(Abridge(why, kMaxWarningBytes));
  } else {
    failure_ = fmt::format("{} used up backoffLimit ({} restarts without progress): {}", Name(),
                           spec.backoff_limit(), why);
  }
}

void Trainer::OnStage(const pb::Stage& stage) {
  const absl::Status announced = program_.Announce(stage);
  if (!announced.ok()) return Refuse(std::string(announced.message()));
  state_ = State::kIdle;
}

bool Trainer::CheckStage(const pb::Stage& recorded) {
  const absl::Status same = program_.Check(recorded);
  if (same.ok()) return true;
  Refuse(std::string(same.message()));
  // The job is about to succeed on the word of another trainer, which may have left too soon.
  if (recorded.kind() == pb::Stage::KIND_END) failure_ = std::exchange(refusal_, {});
  return false;
}

void Trainer::OnRollback() {
  for (Output& output : outputs_) output.lent_for = {};
  Revive();
  program_.OnRollback();
  if (link_ == LinkId::kNone || !has_seen_weights_) return;
  rolled_back_ = true;
  Kill();
}

void Trainer::Revive() {
  if (done()) state_ = State::kStopped;
}

void Trainer::Start(const pb::JobSpec& spec) {
  const absl::StatusOr<LinkId> link = host_.Start(index_, spec);
  if (!link.ok()) return Refuse(std::string(link.status().message()));
  link_ = *link;
  state_ = State::kStarting;
  since_ = env_.Now();
  declaration_.Clear();
  spec_ = spec;
  checked_ = has_seen_weights_ = rolled_back_ = stuck_ = false;
  results_.reset();
  error_.clear();
  program_ = Program(RoundLength(spec));

  pb::Message message;
  pb::Welcome& welcome = *message.mutable_welcome();
  welcome.set_seed(spec.seed());
  welcome.set_trainer(index_);
  welcome.set_threads(spec.workers().threads());
  welcome.set_micro_batches(spec.micro_batches());
  std::ignore = google::protobuf::util::MessageToJsonString(spec, welcome.mutable_spec());
  env_.Send(link_, message);
}

void Trainer::OnDeclaration(const pb::Declaration& declaration) {
  if (const absl::Status valid = Validate(declaration); !valid.ok()) {
    return Refuse(std::string(valid.message()));
  }
  absl::StatusOr<pb::Declaration> adapted = Adapt(declaration, spec_);
  if (!adapted.ok()) return Refuse(std::string(adapted.status().message()));
  declaration_ = *std::move(adapted);
  state_ = IsStaged(declaration) ? State::kBetween : State::kIdle;
  since_ = env_.Now();

  if (std::exchange(layout_, Layout(declaration)).floats() != layout_.floats()) outputs_.clear();
  pb::Message message;
  pb::Placement& placement = *message.mutable_placement();
  placement.set_floats(layout_.floats());
  placement.set_initial_floats(layout_.initial_floats());
  for (const uint64_t offset : layout_.initial_offsets()) placement.add_offsets(offset);
  env_.Send(link_, message);
}

std::optional<Trainer::Result> Trainer::OnError(const std::string& error) {
  if (!error_.empty()) return std::nullopt;
  error_ = error;
  watch_.Abort();
  state_ = State::kExiting;
  since_ = env_.Now();
  if (!task_ || rolled_back_ || voided_) return std::nullopt;
  return Result{*std::exchange(task_, {}), absl::UnknownError(Name() + ": " + error)};
}

void Trainer::CheckAgainst(const pb::Declaration& job) {
  checked_ = true;
  const std::string difference = Difference(declaration_, job);
  if (!difference.empty()) Refuse("it differs from the job, in that " + difference);
}

void Trainer::Cap(NameCap& names, Logged& logged) {
  if (!names.Apply(logged)) Warn(names.Warning());
}

void Trainer::Warn(std::string_view text) {
  if (warnings_.size() < kMaxTrainerWarnings) warnings_.insert(Abridge(text, kMaxWarningBytes));
}

void Trainer::Kill() {
  state_ = State::kExiting;
  host_.Kill(link_);
}

void Trainer::Refuse(std::string_view why) {
  refusal_ = fmt::format("{} cannot run: {}", Name(), why);
  if (link_ != LinkId::kNone) Kill();
}

std::string Trainer::Name() const { return ProcessName(pb::ROLE_TRAINER, index_); }

}  // namespace paceline
