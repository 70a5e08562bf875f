#include "core/worker/trainer_process.h"

#include <fmt/core.h>

#include <algorithm>
#include <tuple>

#include "core/base/utf8.h"
#include "core/checkpoint/download.h"
#include "core/model/declaration.h"
#include "core/model/mode.h"
#include "core/worker/launch.h"
#include "google/protobuf/util/json_util.h"

namespace paceline {
namespace {

constexpr size_t kMaxErrorBytes = 16 << 10;
constexpr const char* kOutOfTurn = "it spoke out of turn";

}  // namespace

TrainerProcess::TrainerProcess(Surroundings& around, LinkId link, const pb::Plan& plan)
    : around_(around),
      link_(link),
      spec_(plan.spec()),
      state_(link == LinkId::kNone ? State::kExited : State::kStarting),
      since_(around.env.Now()) {
  if (link == LinkId::kNone) return;
  const pb::JobSpec& spec = plan.spec();
  pb::Message message;
  pb::Welcome& welcome = *message.mutable_welcome();
  welcome.set_job(plan.job());
  welcome.set_seed(spec.seed());
  welcome.set_trainer(around.record.index());
  welcome.set_threads(spec.workers().threads());
  welcome.set_micro_batches(spec.micro_batches());
  welcome.set_declared(plan.has_declaration());
  welcome.set_replicated(plan.declaration().replicated());
  for (std::string& path : ProgramFiles(spec.workers())) welcome.add_programs(std::move(path));
  std::ignore = google::protobuf::util::MessageToJsonString(spec, welcome.mutable_spec());
  around.env.Send(link, message);
}

std::optional<TaskResult> TrainerProcess::OnMessage(const pb::Message& message, Slice payload) {
  if (message.has_error()) return OnError(Abridge(message.error(), kMaxErrorBytes));
  if (state_ == State::kExiting) return std::nullopt;

  if (message.has_deposit() && has_seen_weights_) {
    deposit_ = RecordsIn(payload, /*own_states=*/true);
    return std::nullopt;
  }
  if (looking_up_ || asked_) {
    Kill(kOutOfTurn);
    return std::nullopt;
  }
  if (message.has_outcome() && open_) return OnOutcome(message.outcome(), std::move(payload));
  if (message.has_lookup() && has_seen_weights_ && state_ != State::kIdle) {
    OnLookup(message.lookup());
  } else if (message.has_request() && has_seen_weights_ && state_ != State::kIdle) {
    OnRequest(message.request(), payload);
  } else if (message.has_final_weights() && state_ == State::kBetween) {
    OnFinalWeights(message.final_weights(), std::move(payload));
  } else if (message.has_offer() && open_) {
    OnOffer(RangeOf(message.offer()));
  } else if (message.has_weight() && open_) {
    if (open_->offered.empty()) open_->weight = message.weight();
  } else if (message.has_declaration() && state_ == State::kStarting) {
    rewrites_outputs_ = message.rewrites_outputs();
    awaits_weights_ = message.awaits_weights();
    OnDeclaration(message.declaration());
  } else if (message.has_stage() && state_ == State::kBetween) {
    state_ = State::kIdle;
    if (const absl::Status valid = program_.Announce(message.stage()); !valid.ok()) Refuse(valid);
  } else if (message.has_results() && state_ == State::kBetween) {
    Logged logged = message.results().logged();
    around_.record.CapResultNames(logged);
    program_.Log(logged);
  } else if (message.has_trace_events()) {
    if (around_.watch.AddEvents(message.trace_events())) return std::nullopt;
    around_.record.Warn(
        fmt::format("a trace is cut short: a trainer may add {} MiB of events to a step",
                    Tracer::kMaxEventBytes >> 20));
  } else if (message.has_warning()) {
    around_.record.Warn(message.warning());
  } else {
    Kill(kOutOfTurn);
  }
  return std::nullopt;
}

std::optional<TaskResult> TrainerProcess::OnExit() {
  link_ = LinkId::kNone;
  state_ = State::kExited;
  request_.reset();
  looking_up_ = false;
  asked_.reset();
  amendments_.clear();
  around_.memory.OnExit();
  around_.watch.Abort();
  std::optional<OpenTask> open = std::exchange(open_, std::nullopt);
  if (!open || !open->results) return std::nullopt;
  return TaskResult{std::move(open->task), *std::move(open->results)};
}

void TrainerProcess::Run(const pb::Task& task, std::span<const Slice> weights, Slice payload) {
  has_seen_weights_ = has_seen_weights_ || !weights.empty();
  around_.memory.MapWeights(link_, weights);
  Slice output = payload.empty() ? OutputFor(task) : std::move(payload);
  pb::Message message;
  *message.mutable_task() = task;
  message.mutable_task()->set_profile(around_.watch.Begin(task));
  around_.env.Send(link_, message, output);
  since_ = around_.env.Now();
  program_.OnTask(task);
  if (task.kind() == pb::Task::KIND_REDUCE) reducing_in_ = task.reduction().group();
  if (task.kind() == pb::Task::KIND_PROCEED) {
    state_ = State::kBetween;
  } else {
    open_ = {task, std::move(output), RangeSet::FromBounds(task.pending())};
    state_ = State::kBusy;
  }
}

void TrainerProcess::SetPending(const RangeSet& floats) {
  if (std::exchange(open_->pending, floats) == floats) return;
  pb::Message message;
  floats.WriteBounds(*message.mutable_pending()->mutable_bounds());
  around_.env.Send(link_, message);
}

void TrainerProcess::Void() {
  if (computing() == nullptr) return;
  open_->voided = true;
  SetPending({});
}

void TrainerProcess::CancelUnless(uint64_t group) {
  if (!reducing_in_ || reducing_in_ == group || link_ == LinkId::kNone) return;
  reducing_in_.reset();
  if (open_ && open_->task.kind() == pb::Task::KIND_REDUCE) open_->voided = true;
  pb::Message message;
  message.set_cancel(true);
  around_.env.Send(link_, message);
}

void TrainerProcess::OnFound() {
  if (request_ || !std::exchange(looking_up_, false)) return;
  around_.watch.SetLookingUp(false);
  pb::Message message;
  message.mutable_found();
  around_.env.Send(link_, message, around_.memory.rows());
}

// An answer shows that the trainer is getting on with its task, however long that is.
void TrainerProcess::Answer(const pb::Answer& answer, std::span<const Slice> weights,
                            const Slice& payload) {
  asked_.reset();
  amendments_.clear();
  since_ = around_.env.Now();
  if (!weights.empty()) around_.memory.MapWeights(link_, weights);
  pb::Message message;
  *message.mutable_answer() = answer;
  around_.env.Send(link_, message, payload);
}

void TrainerProcess::AskForStates(const pb::TensorList& tensors) {
  pb::Message message;
  *message.mutable_wanted_states() = tensors;
  around_.env.Send(link_, message);
}

void TrainerProcess::Kill(std::string error) {
  if (link_ == LinkId::kNone) return;
  if (error_.empty()) error_ = std::move(error);
  state_ = State::kExiting;
  around_.host.Kill(link_);
}

void TrainerProcess::Refuse(const absl::Status& why) {
  around_.record.Refuse(std::string(why.message()));
  Kill();
}

void TrainerProcess::OnDeclaration(const pb::Declaration& declaration) {
  absl::StatusOr<DeclaredModel> model = DeclaredModel::Make(declaration, spec_);
  if (!model.ok()) return Refuse(model.status());
  const Layout& layout = model_.emplace(*std::move(model)).layout();
  program_ = Program(RoundLength(spec_), declaration.replicated());
  state_ = IsStaged(declaration) ? State::kBetween : State::kIdle;
  since_ = around_.env.Now();

  pb::Message message;
  pb::Placement& placement = *message.mutable_placement();
  placement.set_floats(layout.floats());
  placement.set_initial_floats(layout.initial_floats());
  for (const uint64_t offset : layout.initial_offsets()) placement.add_offsets(offset);
  around_.env.Send(link_, message);
}

void TrainerProcess::OnLookup(const pb::Lookup& message) {
  absl::StatusOr<Lookup> lookup = Lookup::Read(message, model_->declaration(), model_->layout());
  if (!lookup.ok()) return Kill(std::string(lookup.status().message()));
  Slice out = around_.memory.PlaceRows({message.offset(), message.offset() + lookup->floats});
  request_ = {*std::move(lookup), std::move(out)};
  looking_up_ = true;
  around_.watch.SetLookingUp(true);
}

void TrainerProcess::OnRequest(const pb::Request& request, const Slice& payload) {
  if (request.has_call()) {
    const absl::Status valid = Validate(request.call(), model_->declaration());
    if (!valid.ok()) return Refuse(valid);
    amendments_ = RecordsIn(payload, /*own_states=*/false);
    if (state_ == State::kExiting) return;
  }
  asked_ = request;
  asked_anew_ = true;
}

std::vector<TensorRecord> TrainerProcess::RecordsIn(const Slice& payload, bool own_states) {
  auto records = ReadRecords(payload, model_->layout(), DenseArrays(model_->declaration()));
  const auto belongs = [&](const TensorRecord& each) {
    return (each.array == kOwnStateArray) == own_states;
  };
  if (records.ok() && std::ranges::all_of(*records, belongs)) return *std::move(records);
  Refuse(records.ok() ? absl::InvalidArgumentError("a record is out of place") : records.status());
  return {};
}

void TrainerProcess::OnFinalWeights(uint64_t name, Slice weights) {
  if (weights.size() != model_->layout().bytes() || !model_->layout().tables().empty()) {
    return Refuse(absl::InvalidArgumentError(
        "it has changed the weights after the last step, which a model with tables may not"));
  }
  program_.SetFinalWeights(name, std::move(weights));
}

void TrainerProcess::OnOffer(Range bucket) {
  if (!open_->task.offer() || !Range{0, model_->layout().floats()}.Contains(bucket)) return;
  open_->retracts = open_->retracts || !(open_->offered & bucket).empty();
  open_->offered.Add(bucket);
}

std::optional<Draft> TrainerProcess::Offered() const {
  if (computing() == nullptr || open_->offered.empty() || open_->retracts) return std::nullopt;
  Draft draft{.step = Step{open_->task.step()}, .dense = open_->output, .present = open_->offered};
  draft.claim.set_weight(static_cast<float>(open_->weight.value_or(open_->task.samples_size())));
  return draft;
}

std::optional<TaskResult> TrainerProcess::OnOutcome(pb::Outcome outcome, Slice payload) {
  const Duration took = around_.watch.End(outcome);
  const pb::Task::Kind kind = open_->task.kind();
  if (kind == pb::Task::KIND_FINISH) {
    around_.record.CapResultNames(*outcome.mutable_logged());
    open_->results = std::move(outcome);
    state_ = State::kExiting;
    return std::nullopt;
  }
  around_.record.CapStepNames(*outcome.mutable_logged());
  program_.OnOutcome(open_->task, outcome);

  if (kind == pb::Task::KIND_COMPUTE) {
    if (outcome.groups().empty()) *outcome.mutable_groups() = model_->declaration().groups();
    if (const absl::Status valid = model_->CheckGradient(outcome, payload); !valid.ok()) {
      Kill();
      return OnError(std::string(valid.message()));
    }
    if (open_->voided || outcome.next() == pb::Outcome::NEXT_LOOP_END) {
      EndTask();
      return std::nullopt;
    }
  } else if (const absl::Status fits = CheckOutcome(outcome, payload); !fits.ok()) {
    Refuse(fits);
    return std::nullopt;
  }

  OpenTask ended = EndTask();
  const bool retracts = ended.retracts || outcome.retract();
  return TaskResult{
      std::move(ended.task), std::move(outcome), std::move(ended.output),
      std::move(payload),    retracts,           ToWholeMicroseconds(ToSeconds(took))};
}

std::optional<TaskResult> TrainerProcess::OnError(const std::string& error) {
  if (!error_.empty()) return std::nullopt;
  error_ = error;
  around_.watch.Abort();
  state_ = State::kExiting;
  since_ = around_.env.Now();
  if (!open_ || open_->voided) return std::nullopt;
  SetPending({});  // It may read any weight on its way out.
  return TaskResult{std::exchange(open_, std::nullopt)->task,
                    absl::UnknownError(around_.record.Name() + ": " + error)};
}

absl::Status TrainerProcess::CheckOutcome(const pb::Outcome& outcome, const Slice& payload) const {
  const pb::Task::Kind kind = open_->task.kind();
  if (kind == pb::Task::KIND_ONCE && outcome.data().size() > kMaxOnceBytes) {
    return absl::InvalidArgumentError(
        fmt::format("a call that runs once returned {} bytes, but the limit is {}",
                    outcome.data().size(), kMaxOnceBytes));
  }
  if (model_->declaration().replicated() && outcome.data().size() > kMaxOnceBytes) {
    return absl::InvalidArgumentError(
        fmt::format("a loop's result or checksums may have at most {} bytes", kMaxOnceBytes));
  }
  if (kind == pb::Task::KIND_INITIALIZE && model_->declaration().has_outer() &&
      !outcome.updates().empty()) {
    return absl::InvalidArgumentError(
        "its optimizer has loaded state, but in this `mode` each trainer starts its own afresh");
  }
  if (kind == pb::Task::KIND_SAVE && payload.empty() && open_->task.data().empty()) {
    return absl::InvalidArgumentError("it saved its optimizer's state as nothing");
  }
  return absl::OkStatus();
}

Slice TrainerProcess::OutputFor(const pb::Task& task) {
  const Layout& layout = model_->layout();
  if (task.kind() == pb::Task::KIND_COMPUTE) {
    if (rewrites_outputs_) around_.memory.ReleaseSurplus(Step{task.step()});
    return around_.memory.LendGradient(layout.bytes());
  }
  if (task.kind() != pb::Task::KIND_INITIALIZE) return {};
  // It may become a shard's Shard::optimizer_buffer().
  const uint32_t arrays = std::max(Arrays(model_->declaration()), 2U);
  return around_.env.Allocate(layout.initial_floats() * sizeof(float) * arrays, Sharing::kShared);
}

TrainerProcess::OpenTask TrainerProcess::EndTask() {
  state_ = State::kIdle;
  return *std::exchange(open_, std::nullopt);
}

}  // namespace paceline
