// A trainer's task, from giving it the weights to checking its outcome.
#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "core/model/agenda.h"
#include "core/model/carried.h"
#include "core/model/declaration.h"
#include "core/node/download.h"
#include "core/status_macros.h"
#include "core/worker/trainer.h"

namespace paceline {

pb::Task ComputeTask(const Agenda& agenda, Step step, MicroBatch micro_batch) {
  pb::Task task;
  task.set_kind(pb::Task::KIND_COMPUTE);
  task.set_step(step);
  task.set_batch(step);
  task.set_weights_step(step - 1);
  task.set_micro_batch(micro_batch);
  task.set_seed(agenda.Seed(step, micro_batch));
  const std::vector<uint64_t> samples = agenda.Samples(step, micro_batch);
  task.mutable_samples()->Assign(samples.begin(), samples.end());
  return task;
}

void Trainer::Run(const pb::Task& task, std::span<const Slice> weights, Slice payload) {
  MapWeights(weights);
  output_ = payload.empty() ? OutputFor(task) : std::move(payload);
  voided_ = false;
  stream_ = {};
  pb::Message message;
  *message.mutable_task() = task;
  message.mutable_task()->set_profile(watch_.Begin(task));
  env_.Send(link_, message, output_);
  since_ = env_.Now();
  if (task.kind() == pb::Task::KIND_PROCEED) {
    program_.Proceed(task.chief());
    state_ = State::kBetween;
  } else {
    task_ = task;
    state_ = State::kBusy;
  }
}

Slice Trainer::OutputFor(const pb::Task& task) {
  if (task.kind() == pb::Task::KIND_INITIALIZE) {
    return env_.Allocate(layout_.initial_floats() * sizeof(float) * Arrays(declaration_),
                         Sharing::kShared);
  }
  if (task.kind() != pb::Task::KIND_COMPUTE) return {};
  auto free = std::ranges::find_if(
      outputs_, [&](const Output& candidate) { return candidate.lent_for < task.step(); });
  if (free == outputs_.end())
    free = outputs_.insert(free, {env_.Allocate(layout_.bytes(), Sharing::kShared)});
  return free->memory;
}

void Trainer::OnLookup(const pb::Lookup& message) {
  absl::StatusOr<Lookup> lookup = Lookup::Read(message, declaration_, layout_);
  if (!lookup.ok()) {
    error_ = std::string(lookup.status().message());
    return Kill();
  }
  const Range place{message.offset(), message.offset() + lookup->floats};
  // The trainer keeps the old buffer for the rows that are in it.
  if (const size_t bytes = (place.end + 1) * sizeof(float); rows_.size() < bytes) {
    rows_ = env_.Allocate(2 * bytes, Sharing::kShared);
  }
  request_ = {*std::move(lookup), rows_.Floats(place)};
  looking_up_ = true;
  watch_.SetLookingUp(true);
}

void Trainer::CancelUnless(uint64_t lineup) {
  if (!task_ || task_->kind() != pb::Task::KIND_REDUCE || task_->reduction().lineup() == lineup ||
      std::exchange(voided_, true)) {
    return;
  }
  pb::Message message;
  message.set_cancel(true);
  env_.Send(link_, message);
}

void Trainer::OnFound() {
  if (request_ || !std::exchange(looking_up_, false)) return;
  watch_.SetLookingUp(false);
  pb::Message message;
  message.mutable_found();
  env_.Send(link_, message, rows_);
}

void Trainer::OnOffer(Range bucket, Outbox* outbox) {
  const pb::Task* task = computing();
  if (task != nullptr && task->offer() && outbox != nullptr &&
      Range{0, layout_.floats()}.Contains(bucket)) {
    outbox->Offer(stream_, Step{task->step()}, output_, bucket);
  }
}

absl::Status Trainer::CheckGradient(const pb::Outcome& outcome, const Slice& rows) const {
  RETURN_IF_ERROR(Validate(outcome, declaration_));
  if (outcome.data().size() > kMaxCarriedBytes) {
    return absl::InvalidArgumentError(
        fmt::format("a micro-batch carries {} bytes, but the limit is {}", outcome.data().size(),
                    kMaxCarriedBytes));
  }
  if (outcome.rows().empty() && rows.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::vector<RowList> tables,
                   RowFormat(declaration_).Unpack({outcome.rows(), rows}));
  for (size_t i = 0; i < tables.size(); ++i) {
    RETURN_IF_ERROR(CheckIds(InfoOf(declaration_, layout_.tables()[i]), tables[i].ids));
  }
  return absl::OkStatus();
}

std::optional<Trainer::Result> Trainer::OnOutcome(pb::Outcome outcome, Slice payload) {
  const Duration took = watch_.End(outcome);
  const bool finishes = task_->kind() == pb::Task::KIND_FINISH;
  Cap(finishes ? result_names_ : step_names_, *outcome.mutable_logged());
  if (finishes) {
    results_ = std::move(outcome);
    state_ = State::kExiting;
    return std::nullopt;
  }
  if (task_->kind() == pb::Task::KIND_COMPUTE) {
    if (outcome.groups().empty()) *outcome.mutable_groups() = declaration_.groups();
    if (const absl::Status valid = CheckGradient(outcome, payload); !valid.ok()) {
      Kill();
      return OnError(std::string(valid.message()));
    }
    if (voided_) {
      state_ = State::kIdle;
      task_.reset();
      return std::nullopt;
    }
    const auto own = std::ranges::find(outputs_, output_, &Output::memory);
    if (own != outputs_.end()) own->lent_for = Step{task_->step()};
  }
  if (task_->kind() == pb::Task::KIND_ONCE && outcome.data().size() > kMaxOnceBytes) {
    Refuse(fmt::format("a call that runs once returned {} bytes, but the limit is {}",
                       outcome.data().size(), kMaxOnceBytes));
    return std::nullopt;
  }
  if (task_->kind() == pb::Task::KIND_INITIALIZE && declaration_.has_outer() &&
      !outcome.updates().empty()) {
    Refuse("its optimizer has loaded state, but in this `mode` each trainer starts its own afresh");
    return std::nullopt;
  }
  if (task_->kind() == pb::Task::KIND_SAVE && payload.empty()) {
    Refuse("it saved its optimizer's state as nothing");
    return std::nullopt;
  }
  state_ = State::kIdle;
  if (outcome.retract()) stream_ = {};
  return Result{*std::exchange(task_, {}),  std::move(outcome),
                std::exchange(output_, {}), std::move(payload),
                std::move(stream_),         ToWholeMicroseconds(ToSeconds(took))};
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

}  // namespace paceline
