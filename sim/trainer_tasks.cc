// A simulated trainer's tasks that read the weights: micro-batches, calls, the start and the end.
#include <utility>

#include "core/model/checks.h"
#include "sim/trainer_process.h"

namespace paceline::sim {

void TrainerProcess::Start(const pb::Task& task, const Slice& output) {
  busy_ = true;
  task_ = task;
  output_ = output;
  digest_ = 0;
  retracts_ = false;
  if (HasOwnWeights()) first_read_ = ReadWeights();
  if (resident() && task.kind() != pb::Task::KIND_INITIALIZE) Upload(/*all=*/false);
  if (!task.pending().empty()) world_.Count("tasks begun with pending weights");
  OnPending(RangeSet::FromBounds(task.pending()));
}

void TrainerProcess::OnPending(const RangeSet& floats) {
  for (size_t i = 0; i < stretches_.size() && !floats.empty(); i += 2) {
    if (floats.Contains(Range{i * kStretchFloats, (i + 1) * kStretchFloats})) continue;
    read_early_.try_emplace(i, stretches_[i].floats(), stretches_[i].floats() + kStretchFloats);
  }
  if (!floats.empty()) return;
  After(Third(), [this] {
    Compute(0);
    read_early_.clear();
    if (task_.offer()) Offer(0);
    if (task_.kind() != pb::Task::KIND_COMPUTE) return GoOn();
    LookUp();
  });
}

bool TrainerProcess::HasOwnWeights() const {
  return !job_.sync() && task_.kind() == pb::Task::KIND_COMPUTE;
}

std::vector<float> TrainerProcess::ReadWeights() const {
  std::vector<float> weights;
  weights.reserve(job_.layout().floats());
  for (const Slice& stretch : stretches_) {
    weights.insert(weights.end(), stretch.floats(), stretch.floats() + kStretchFloats);
  }
  return weights;
}

void TrainerProcess::GoOn() {
  After(Third(), [this] {
    Compute(1);
    if (task_.offer() && !all_.tamper_) Offer(1);  // A trial changes that half at the very end.
    After(Third(), [this] { Complete(); });
  });
}

void TrainerProcess::Offer(size_t half) {
  if (half == 0) {
    retracts_ = world_.random().Chance(0.07);
    if (retracts_) first_float_ = std::exchange(output_.floats()[0], 1e9F);
    pb::Message reply;
    reply.set_weight(job_.OutcomeOf(task_, digest_).weight() +
                     (world_.random().Chance(0.05) ? 1 : 0));
    Reply(std::move(reply));
  }
  for (size_t i = half; i < stretches_.size(); i += 2) {
    if (world_.random().Chance(0.1)) continue;
    pb::Message reply;
    reply.mutable_offer()->set_begin(i * kStretchFloats);
    reply.mutable_offer()->set_end((i + 1) * kStretchFloats);
    Reply(std::move(reply));
  }
}

void TrainerProcess::Compute(size_t half) {
  uint64_t digest = 0;
  for (size_t i = half; i < stretches_.size(); i += 2) {
    const uint64_t begin = i * kStretchFloats;
    if (task_.kind() == pb::Task::KIND_INITIALIZE) {
      job_.Initialize(task_, begin, output_.floats());
      continue;
    }
    const float* weights = resident()                ? &device_.weights[begin]
                           : read_early_.contains(i) ? read_early_[i].data()
                                                     : stretches_[i].floats();
    digest += Job::Digest(begin, weights);
    if (task_.kind() == pb::Task::KIND_COMPUTE) {
      job_.Differentiate(task_, begin, weights, output_.floats() + begin);
    }
  }
  // Its loss is that of a trainer that keeps its copy of the weights for as long as it may.
  if (task_.kind() == pb::Task::KIND_COMPUTE && !task_.same_weights()) copied_.at(half) = digest;
  digest_ += task_.same_weights() ? copied_.at(half) : digest;
}

void TrainerProcess::Complete() {
  busy_ = false;
  const Slice output = std::exchange(output_, {});
  if (retracts_) output.floats()[0] = first_float_;
  if (HasOwnWeights() && Hash(std::as_bytes(std::span<const float>(ReadWeights()))) !=
                             Hash(std::as_bytes(std::span(first_read_)))) {
    return Fail("had its own weights changed under a task");
  }
  if (Raises()) return Raise();
  if (quits_ && world_.random().Chance(0.1)) return Exit(kExitSucceeded);
  pb::Message reply;
  *reply.mutable_outcome() = job_.OutcomeOf(task_, digest_);
  if (task_.kind() == pb::Task::KIND_ONCE) {
    reply.mutable_outcome()->set_data(Script::ResultOf(digest_, id_));
  }
  if (HasOwnWeights() && job_.asynchronous()) {
    Gradient gradient{
        {output.floats(), output.floats() + job_.layout().floats()}, *rows_, reply.outcome()};
    (*reply.mutable_outcome()->mutable_logged())["loss"] =
        all_.async_checker_.Note({index_, task_, std::move(first_read_), std::move(gradient)});
  }
  if (task_.kind() == pb::Task::KIND_COMPUTE) Attest(output.floats(), *reply.mutable_outcome());
  if (resident() && task_.kind() == pb::Task::KIND_COMPUTE) KeepGradient(output.floats());
  reply.mutable_outcome()->set_retract(retracts_);
  Slice rows =
      task_.kind() == pb::Task::KIND_COMPUTE ? PackRows(*reply.mutable_outcome()) : Slice();
  Reply(std::move(reply), std::move(rows));
  if (task_.kind() != pb::Task::KIND_FINISH) return;
  chief_ = task_.chief();
  ExpectWeights(all_.reference_.steps(), digest_, "finishes without the final weights");
  logged_["loss"] = Job::LossOf(digest_);
  After(world_.random().Lapse(1ms, 100ms),
        [this] { Succeed(all_.reference_.RoundOf(task_.step())); });
}

void TrainerProcess::Attest(float* gradient, pb::Outcome& outcome) {
  pb::Fingerprint fingerprint;
  fingerprint.set_age(computed_++);
  if (all_.tamper_) {
    all_.tamper_({worker_, task_, fingerprint.age(), gradient[kStretchFloats],
                  *stretches_[1].floats(), fingerprint});
  }
  if (!task_.fingerprint() && fingerprint.changed().empty()) return;

  Fingerprinter fingerprinter(job_.declaration().tensors_size(), outcome.weight());
  AddDense(job_.declaration(), outcome, gradient, fingerprinter);
  std::span<const float> rows = rows_->gradients;
  for (size_t i = 0; i < rows_->ids.size() && outcome.weight() > 0; ++i) {
    const uint64_t width = InfoOf(job_.declaration(), rows_->tensors[i]).shape(1);
    for (const uint64_t id : rows_->ids[i]) {
      fingerprinter.AddRow(rows_->tensors[i], id, rows.first(width));
      rows = rows.subspan(width);
    }
  }
  Write(fingerprinter, fingerprint);
  *outcome.mutable_fingerprint() = std::move(fingerprint);
}

bool TrainerProcess::Raises() {
  if (task_.kind() != pb::Task::KIND_COMPUTE) return raises_;
  if (job_.doomed_step() == task_.batch() && task_.micro_batch() == 0) return true;
  if (job_.sync() && !world_.tainted() &&
      digest_ != all_.reference_.at(task_.weights_step()).digest) {
    // Torn weights can make a user's code raise, and that must not count against the job.
    world_.Count("torn weights read");
    return world_.random().Chance(0.02);
  }
  return raises_ &&
         ++all_.raised_[{all_.reference_.BlamedFor(task_.batch()), task_.micro_batch()}] <= 2;
}

}  // namespace paceline::sim
