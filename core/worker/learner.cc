#include "core/worker/learner.h"

#include "core/model/nonfinite.h"

namespace paceline {

Learner::Learner(Environment& env, const pb::Plan& plan, Trainer& trainer)
    : env_(env),
      model_(env, plan),
      changes_(env, SharingFor(plan.spec())),
      trainer_(trainer),
      declared_(plan.declaration().groups()),
      outputs_(env, Sharing::kShared),
      passing_(env, Phase::kApply) {}

void Learner::Watch() {
  // A process that is on its way out may still be writing to the weights, so they stay until then.
  if (trainer_.link() == LinkId::kNone) {
    Abandon();
  } else if (std::exchange(process_, trainer_.link()) != trainer_.link()) {
    Abandon();
    Queue(model_.bytes(), [this] { model_.Reset(); });
    furthest_batch_ = 0;
    OnNewProcess();
  }
  Settle();
}

void Learner::Begin(Run run, const Slice& carried) {
  run_ = OpenRun{run, /*next_batch=*/run.batches.begin};
  OnBegin(carried);
}

void Learner::Abandon() {
  if (!run_) return;
  run_.reset();
  for (Pass& pass : passes_) pass.then = nullptr;
}

void Learner::OnWeights(Step step, std::span<const Slice> weights) {
  run_->wants_weights = false;
  read_ = step;
  OnRead({weights.begin(), weights.end()});
}

std::optional<Gradient> Learner::Advance(const Agenda& agenda, bool chief) {
  if (!Settle() || !run_ || run_->wants_weights || !trainer_.idle()) return std::nullopt;
  std::deque<OptimizerTask>& tasks = run_->optimizer_tasks;

  while (tasks.empty() && run_->next_batch < run_->batches.end) {
    pb::Task task = ComputeTask(agenda, Step{run_->next_batch++}, run_->micro_batch);
    if (task.samples().empty()) continue;
    task.set_chief(chief);
    task.set_fingerprint(run_->fingerprint);
    task.set_weights_step(read_);
    task.set_data(model_.carried());
    furthest_batch_ = std::max(furthest_batch_, task.batch());
    Give(std::move(task), outputs_.Lend(model_.weights().size()));
    return std::nullopt;
  }
  if (tasks.empty() && !std::exchange(run_->closing, true)) OnLastBatch();
  if (run_->wants_weights) return std::nullopt;

  if (!tasks.empty()) {
    Give(std::move(tasks.front().task), std::move(tasks.front().payload));
    tasks.pop_front();
    return std::nullopt;
  }
  if (!std::exchange(run_->exported, true)) Export();
  return Settle() ? std::optional(Finish()) : std::nullopt;
}

void Learner::OnResult(TaskResult result) {
  if (!run_ || !std::exchange(run_->in_hand, false)) return;
  if (result.task.kind() == pb::Task::KIND_SAVE) OnSaved(result.payload);
  if (result.task.kind() != pb::Task::KIND_COMPUTE) return;
  OnGradient(std::make_shared<const TaskResult>(std::move(result)));
}

void Learner::OnRead(const std::vector<Slice>& weights) {
  Queue(model_.weights().size(), [this, weights] { model_.Adopt(weights); });
}

void Learner::Export() {
  const Slice change = run_->gradient.dense = changes_.Lend(model_.weights().size());
  Queue(change.size(), [this, change] { model_.StoreChange(change.floats()); });
}

void Learner::Queue(uint64_t bytes, std::function<void()> work, std::function<void()> then) {
  passes_.push_back({bytes, std::move(work), std::move(then)});
}

void Learner::TakeLocalStep(const Computed& computed, float rho) {
  const auto learn = [this, computed, rho] {
    stepped_ = model_.Learn(*computed->outcome, computed->output, rho);
  };
  Queue(model_.bytes(), learn, [this, computed] {
    Record(*computed, &stepped_.decision);
    if (!stepped_.rest) return;
    stepped_.rest->set_step(computed->task.step());
    stepped_.rest->set_seed(Scramble(computed->task.seed()));
    run_->optimizer_tasks.push_back({*std::move(stepped_.rest), model_.optimizer_buffer()});
  });
}

void Learner::Record(const TaskResult& computed, const pb::Decision* decision) {
  const pb::Outcome& outcome = *computed.outcome;
  pb::StepRecord record;
  LoggedMeans logged;
  logged.Add(outcome.logged(), outcome.weight());
  logged.WriteTo(record);
  record.set_samples(computed.task.samples_size());
  record.set_lr(outcome.groups(0).lr());
  record.set_skipped(decision != nullptr ? decision->skip() : outcome.weight() == 0);
  if (decision != nullptr) record.set_grad_norm(decision->grad_norm());
  AddNonFinite(outcome, record);

  run_->seconds += computed.seconds;
  if (!record.skipped()) run_->weight += outcome.weight();
  OnRecord(computed, std::move(record));
}

bool Learner::Settle() {
  for (; !passes_.empty(); passes_.pop_front()) {
    const Pass& pass = passes_.front();
    if (!passing_.Await(pass.bytes, std::ref(pass.work))) return false;
    if (pass.then) pass.then();
  }
  return true;
}

void Learner::Give(pb::Task task, Slice payload) {
  Amend(task, payload);
  trainer_.process().Run(task, {&model_.weights(), 1}, std::move(payload));
  run_->in_hand = true;
}

Gradient Learner::Finish() {
  Gradient gradient = std::move(run_->gradient);
  pb::Push& push = gradient.push;
  push.set_step(run_->step);
  if (push.results().empty()) *push.add_results()->mutable_outcome()->mutable_groups() = declared_;
  pb::Contribution& contribution = *push.mutable_results(0)->mutable_contribution();
  contribution.set_micro_batch(run_->micro_batch);
  contribution.set_trainer(trainer_.index());
  contribution.set_weights_step(read_);
  contribution.set_seconds(ToWholeMicroseconds(run_->seconds));
  Complete(gradient);
  Abandon();
  return gradient;
}

}  // namespace paceline
