#include "core/worker/trainer.h"

#include <fmt/core.h>
#include <google/protobuf/util/json_util.h>

#include <algorithm>
#include <tuple>
#include <utility>

#include "core/model/declaration.h"
#include "core/node/membership.h"

namespace paceline {
namespace {

constexpr size_t kMaxErrorBytes = 16 << 10;

// A traceback has its cause at the end.
std::string EndOf(const std::string& text) {
  if (text.size() <= kMaxErrorBytes) return text;
  size_t from = text.size() - kMaxErrorBytes;
  while (from < text.size() && (text[from] & 0xc0) == 0x80) ++from;
  return "..." + text.substr(from);
}

}  // namespace

Trainer::Trainer(Environment& env, TrainerHost& host, uint32_t index)
    : env_(env), host_(host), index_(index) {}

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
    error_ = fmt::format("it was stuck for over stepTimeoutSeconds ({})",
                         plan.spec().step_timeout_seconds());
  }
  Kill();
  return kNever;
}

std::optional<Trainer::Result> Trainer::OnMessage(const pb::Message& message) {
  if (message.has_error()) return OnError(EndOf(message.error()));
  if (state_ == State::kExiting) return std::nullopt;
  if (message.has_outcome() && task_) return OnOutcome(message.outcome());
  if (message.has_declaration() && state_ == State::kStarting) {
    OnDeclaration(message.declaration());
  } else {
    error_ = "it spoke out of turn";
    Kill();
  }
  return std::nullopt;
}

std::optional<Trainer::Result> Trainer::OnExit(const TrainerExit& exit, const pb::JobSpec& spec,
                                               Step furthest) {
  link_ = LinkId::kNone;
  state_ = State::kStopped;
  since_ = env_.Now();
  mapped_.clear();
  std::optional<pb::Task> task = std::exchange(task_, {});
  if (rolled_back_ || !refusal_.empty()) return std::nullopt;
  if (task && results_ && exit.status == 0) {
    state_ = State::kDone;
    return Result{*std::move(task), *std::move(results_)};
  }
  if (exit.status == kExitBadInput && declaration_.tensors().empty()) {
    Refuse(error_.empty() ? "it " + exit.how : error_);
    return std::nullopt;
  }

  const std::string why = !error_.empty()    ? error_
                          : exit.status == 0 ? "it exited before the job was done"
                                             : "it " + exit.how;
  if (const auto delay = budget_.Spend(furthest, spec.backoff_limit())) {
    env_.Log(Severity::kWarning, fmt::format("restarting {}: {}", Name(), why));
    since_ += *delay;
    ++restarts_;
  } else {
    failure_ = fmt::format("{} used up backoffLimit ({} restarts without progress): {}", Name(),
                           spec.backoff_limit(), why);
  }
  return std::nullopt;
}

void Trainer::Run(const pb::Task& task, std::span<const Slice> weights) {
  MapWeights(weights);
  Slice output;
  if (task.kind() != pb::Task::KIND_FINISH) {
    auto free = std::ranges::find_if(outputs_, [&](const Output& candidate) {
      return candidate.lent_for == 0 || candidate.lent_for < task.step();
    });
    if (free == outputs_.end()) {
      free = outputs_.insert(free, {env_.Allocate(bytes_, Sharing::kShared)});
    }
    output_ = free - outputs_.begin();
    output = free->memory;
  }
  pb::Message message;
  *message.mutable_task() = task;
  env_.Send(link_, message, std::move(output));
  task_ = task;
  state_ = State::kBusy;
  since_ = env_.Now();
}

void Trainer::OnRollback() {
  for (Output& output : outputs_) output.lent_for = {};
  Revive();
  if (link_ == LinkId::kNone || !has_seen_weights_) return;
  rolled_back_ = true;
  Kill();
}

void Trainer::Revive() {
  if (done()) state_ = State::kStopped;
}

void Trainer::Start(const pb::JobSpec& spec) {
  const absl::StatusOr<LinkId> link = host_.Start(index_, spec.workers());
  if (!link.ok()) return Refuse(std::string(link.status().message()));
  link_ = *link;
  state_ = State::kStarting;
  since_ = env_.Now();
  declaration_.Clear();
  checked_ = has_seen_weights_ = rolled_back_ = false;
  results_.reset();
  error_.clear();

  pb::Message message;
  pb::Welcome& welcome = *message.mutable_welcome();
  welcome.set_seed(spec.seed());
  welcome.set_trainer(index_);
  welcome.set_threads(spec.workers().threads());
  std::ignore = google::protobuf::util::MessageToJsonString(spec, welcome.mutable_spec());
  env_.Send(link_, message);
}

void Trainer::OnDeclaration(const pb::Declaration& declaration) {
  if (const absl::Status valid = Validate(declaration); !valid.ok()) {
    return Refuse(std::string(valid.message()));
  }
  declaration_ = declaration;
  state_ = State::kIdle;

  const Layout layout(declaration);
  if (std::exchange(bytes_, layout.bytes()) != layout.bytes()) outputs_.clear();
  pb::Message message;
  message.mutable_placement()->set_floats(layout.floats());
  for (const Range tensor : layout.tensors())
    message.mutable_placement()->add_offsets(tensor.begin);
  env_.Send(link_, message);
}

std::optional<Trainer::Result> Trainer::OnOutcome(pb::Outcome outcome) {
  if (task_->kind() == pb::Task::KIND_FINISH) {
    results_ = std::move(outcome);
    state_ = State::kExiting;
    return std::nullopt;
  }
  if (task_->kind() == pb::Task::KIND_COMPUTE) {
    if (outcome.groups().empty()) *outcome.mutable_groups() = declaration_.groups();
    if (const absl::Status valid = Validate(outcome, declaration_); !valid.ok()) {
      Kill();
      return OnError(std::string(valid.message()));
    }
    const Duration took = env_.Now() - since_;
    durations_ = {took, durations_[0] > Duration() ? durations_[0] : took};
  }
  state_ = State::kIdle;
  outputs_[output_].lent_for = Step{task_->step()};
  return Result{*std::exchange(task_, {}), std::move(outcome), outputs_[output_].memory};
}

std::optional<Trainer::Result> Trainer::OnError(const std::string& error) {
  if (!error_.empty()) return std::nullopt;
  error_ = error;
  state_ = State::kExiting;
  since_ = env_.Now();
  if (!task_ || rolled_back_) return std::nullopt;
  return Result{*std::exchange(task_, {}), absl::UnknownError(Name() + ": " + error)};
}

void Trainer::CheckAgainst(const pb::Declaration& job) {
  checked_ = true;
  const std::string difference = Difference(declaration_, job);
  if (!difference.empty()) Refuse("it differs from the job, in that " + difference);
}

void Trainer::Kill() {
  state_ = State::kExiting;
  host_.Kill(link_);
}

void Trainer::Refuse(std::string_view why) {
  refusal_ = fmt::format("{} cannot run: {}", Name(), why);
  if (link_ != LinkId::kNone) Kill();
}

void Trainer::MapWeights(std::span<const Slice> weights) {
  has_seen_weights_ = has_seen_weights_ || !weights.empty();
  mapped_.resize(weights.size());
  uint64_t offset = 0;
  for (size_t shard = 0; shard < weights.size(); ++shard) {
    if (!weights[shard].empty() && weights[shard] != mapped_[shard]) {
      mapped_[shard] = weights[shard];
      pb::Message message;
      message.mutable_mapping()->set_offset(offset);
      env_.Send(link_, message, weights[shard]);
    }
    offset += weights[shard].size() / sizeof(float);
  }
}

std::string Trainer::Name() const { return ProcessName(pb::ROLE_TRAINER, index_); }

}  // namespace paceline
