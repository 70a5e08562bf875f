// What a local run does in each mode:
//
//   async, gradient   reads, computes one batch, and pushes the gradient
//   async, delta      reads, takes one step, and pushes the change
//   easgd             steps on from its own weights, then reads and pushes the elastic difference
//   diloco            reads, takes a replica's steps from its state, and pushes change and state
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "core/base/random.h"
#include "core/model/carried.h"
#include "core/model/checks.h"
#include "core/model/mode.h"
#include "core/model/nonfinite.h"
#include "core/runtime/work.h"
#include "core/worker/learner.h"

namespace paceline {
namespace {

// Its push has a line in the ledger for each batch. The subclasses are the other asynchronous
// modes.
class DeltaLearner : public Learner {
 public:
  DeltaLearner(Environment& env, const pb::Plan& plan, Trainer& trainer)
      : Learner(env, plan, trainer) {}

 protected:
  [[nodiscard]] virtual bool changes_weights() const { return run_->weight > 0; }

 private:
  // A schedule cannot go back to a batch that is handed out again.
  void Amend(pb::Task& task, Slice& /*payload*/) override {
    if (task.kind() == pb::Task::KIND_COMPUTE) task.set_step(furthest_batch_);
  }
  void OnRecord(const TaskResult& /*computed*/, pb::StepRecord record) override {
    *run_->gradient.push.add_records() = std::move(record);
  }
  void Complete(Gradient& gradient) override {
    const uint64_t batches = run_->batches.size();
    pb::MicroBatchResult& result = *gradient.push.mutable_results(0);
    result.mutable_contribution()->set_seconds(
        ToWholeMicroseconds(run_->seconds / static_cast<double>(batches)));
    result.mutable_outcome()->set_weight(changes_weights() ? 1 : 0);
    if (!changes_weights()) gradient.dense = {};
    gradient.push.set_micro_batches(1);
    gradient.push.set_batches(batches);
  }
};

class GradientLearner final : public DeltaLearner {
 public:
  using DeltaLearner::DeltaLearner;

 private:
  void OnGradient(const Computed& computed) override {
    const pb::Outcome& outcome = *computed->outcome;
    run_->gradient.dense = computed->output;
    run_->gradient.rows = {outcome.rows(), computed->payload};
    pb::Outcome& pushed = *run_->gradient.push.add_results()->mutable_outcome();
    *pushed.mutable_absent() = outcome.absent();
    *pushed.mutable_groups() = outcome.groups();
    pushed.set_rescaling(outcome.rescaling());
    Record(*computed, nullptr);
    Queue(model_.weights().size(),
          [&model = model_, computed] { model.Observe(*computed->outcome, computed->output); });
  }
  void Export() override {}
};

class ElasticLearner final : public DeltaLearner {
 public:
  ElasticLearner(Environment& env, const pb::Plan& plan, Trainer& trainer)
      : DeltaLearner(env, plan, trainer),
        rho_(static_cast<float>(plan.spec().easgd().rho())),
        moving_rate_(static_cast<float>(plan.spec().easgd().moving_rate())) {}

 private:
  [[nodiscard]] bool changes_weights() const override { return true; }
  void OnBegin(const Slice& /*carried*/) override { run_->wants_weights = !model_.has_weights(); }
  void OnGradient(const Computed& computed) override { TakeLocalStep(computed, rho_); }
  // A loop's last run may be shorter than the period. Its steps too must reach the centre.
  void OnLastBatch() override { run_->wants_weights = true; }
  void OnRead(const std::vector<Slice>& centre) override {
    if (!run_->closing) return Learner::OnRead(centre);
    const Slice move = run_->gradient.dense = changes_.Lend(model_.weights().size());
    Queue(move.size(), [&model = model_, centre, move, rate = moving_rate_] {
      model.MoveTowards(centre, rate, move.floats());
    });
  }
  void Export() override {}

  float rho_;
  float moving_rate_;
};

// A replica may be with any trainer in the next round, so each run loads its optimizer's state and
// pushes it again, as carried state.
class RoundLearner final : public Learner {
 public:
  RoundLearner(Environment& env, const pb::Plan& plan, Trainer& trainer)
      : Learner(env, plan, trainer),
        declaration_(std::make_shared<pb::Declaration>(plan.declaration())),
        has_own_optimizer_(HasOwnOptimizer(plan.declaration())),
        states_(env, Sharing::kShared) {}

 private:
  void OnNewProcess() override { fresh_state_.reset(); }
  void OnBegin(const Slice& carried) override {
    own_state_ = {};
    logged_ = {};
    nonfinite_.Clear();
    fingerprint_ = std::make_shared<pb::Fingerprint>();
    Queue(model_.bytes(), [&model = model_, carried] { model.Unpack(carried); });
    if (!has_own_optimizer_) return;
    if (!fresh_state_) AddTask(pb::Task::KIND_SAVE);
    const Slice own = LocalModel::OwnStateIn(carried);
    const Slice loaded = states_.LendAbout(own.size());
    Queue(own.size(), [own, loaded] { CopyBytes(own.bytes(), loaded.bytes().data()); });
    AddTask(pb::Task::KIND_LOAD, loaded);
  }
  void Amend(pb::Task& task, Slice& payload) override {
    if (task.kind() == pb::Task::KIND_LOAD && payload.empty() && fresh_state_)
      payload = *fresh_state_;
  }
  void OnRecord(const TaskResult& computed, pb::StepRecord record) override {
    AddLocalStep(computed.task.step(), record, nonfinite_);
    if (computed.outcome->has_fingerprint()) AddCauses(computed);
    if (!record.skipped()) logged_.Add(computed.outcome->logged(), computed.outcome->weight());
  }
  void OnLastBatch() override {
    if (has_own_optimizer_) AddTask(pb::Task::KIND_SAVE);
  }
  void OnSaved(const Slice& state) override {
    if (run_->closing) {
      own_state_ = state;
    } else {
      fresh_state_ = state;
    }
  }
  void Export() override {
    Learner::Export();
    const Slice own = std::exchange(own_state_, {});
    const Slice packed = run_->gradient.carried[0] = AllocateCarried(env_, model_.PackedBytes(own));
    Queue(packed.size(), [&model = model_, own, packed] { model.Pack(own, packed); });
    if (!run_->fingerprint && fingerprint_->changed().empty()) return fingerprint_.reset();
    pb::Outcome outcome;
    outcome.set_weight(run_->weight);
    const Slice change = run_->gradient.dense;
    Queue(change.size(), [model = declaration_, outcome, change, fingerprint = fingerprint_] {
      Fingerprinter fingerprinter(model->tensors_size(), outcome.weight());
      AddDense(*model, outcome, change.floats(), fingerprinter);
      Write(fingerprinter, *fingerprint);
    });
  }
  void Complete(Gradient& gradient) override {
    pb::Outcome& outcome = *gradient.push.mutable_results(0)->mutable_outcome();
    outcome.MergeFrom(nonfinite_);
    outcome.set_weight(run_->weight);
    *outcome.mutable_logged() = logged_.Means();
    if (fingerprint_) *outcome.mutable_fingerprint() = *fingerprint_;
  }

  // A round's fingerprint is that of its change. Its local steps say why two may differ.
  void AddCauses(const TaskResult& computed) {
    const pb::Fingerprint& local = computed.outcome->fingerprint();
    const uint64_t samples = fingerprint_->samples_checksum();
    if (run_->fingerprint && local.samples_checksum() != 0) {
      fingerprint_->set_samples_checksum(Draw(samples, local.samples_checksum()));
    }
    if (!local.changed().empty()) fingerprint_->set_changed(local.changed());
    fingerprint_->set_platform(local.platform());
    fingerprint_->set_inexact(local.inexact());
    fingerprint_->set_age(local.age());
  }

  void AddTask(pb::Task::Kind kind, Slice payload = {}) {
    run_->optimizer_tasks.push_back({.payload = std::move(payload)});
    run_->optimizer_tasks.back().task.set_kind(kind);
  }

  std::shared_ptr<const pb::Declaration> declaration_;
  bool has_own_optimizer_;
  BufferPool states_;
  std::optional<Slice> fresh_state_;  // Of the trainer's own optimizer, before any update.
  Slice own_state_;                   // The same, at the end of this run.
  LoggedMeans logged_;
  pb::Outcome nonfinite_;  // What the round's outcome will say of its local steps.
  std::shared_ptr<pb::Fingerprint> fingerprint_;  // Null once the round is known to have none.
};

}  // namespace

std::unique_ptr<Learner> Learner::Make(Environment& env, const pb::Plan& plan, Trainer& trainer) {
  const pb::JobSpec& spec = plan.spec();
  if (spec.mode() == pb::MODE_DILOCO) return std::make_unique<RoundLearner>(env, plan, trainer);
  if (spec.mode() == pb::MODE_EASGD) return std::make_unique<ElasticLearner>(env, plan, trainer);
  if (StepsLocally(spec)) return std::make_unique<DeltaLearner>(env, plan, trainer);
  return std::make_unique<GradientLearner>(env, plan, trainer);
}

}  // namespace paceline
