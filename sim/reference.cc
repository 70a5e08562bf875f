#include "sim/reference.h"

#include <algorithm>
#include <utility>

#include "core/model/declaration.h"

namespace paceline::sim {
namespace {

constexpr size_t kBlockBytes = kBlockFloats * sizeof(float);

pb::Declaration RulesOfServers(const Job& job) {
  pb::Declaration rules = job.declaration();
  if (!StepsLocally(job.spec())) return rules;
  rules.clear_clip_grad_norm();
  rules.clear_clip_grad_value();
  pb::Hyperparameters outer;
  outer.set_lr(1);
  if (job.spec().mode() == pb::MODE_DILOCO) {
    outer.set_lr(job.spec().diloco().outer_lr());
    outer.set_momentum(job.spec().diloco().outer_momentum());
    outer.set_nesterov(outer.momentum() > 0);
  }
  for (pb::Hyperparameters& group : *rules.mutable_groups()) group = outer;
  return rules;
}

// As in a checkpoint.
std::string Packed(const PlainModel& replica, const std::string& carried) {
  std::vector<float> momentum = replica.momentum;
  momentum.resize(replica.arrays[0].size());
  const std::string own = HasOwnOptimizer(*replica.rules) ? Job::SaveOwn(momentum) : "";
  pb::InnerState head;
  head.mutable_updates()->Assign(replica.updates.begin(), replica.updates.end());
  head.set_carried(carried);
  head.set_own_state_bytes(own.size());
  const uint64_t size = head.ByteSizeLong();
  std::string packed(reinterpret_cast<const char*>(&size), sizeof size);
  head.AppendToString(&packed);
  for (const std::vector<float>& array : std::span(replica.arrays).subspan(1)) {
    packed.append(reinterpret_cast<const char*>(array.data()), array.size() * sizeof(float));
  }
  return packed + own;
}

}  // namespace

Fingerprint::Fingerprint(std::span<const float> array) {
  for (size_t begin = 0; begin < array.size(); begin += kBlockFloats) {
    blocks_.push_back(Hash(std::as_bytes(array.subspan(begin, kBlockFloats))));
  }
}

bool Fingerprint::Matches(Range range, std::span<const std::byte> bytes) const {
  if (bytes.size() != range.bytes()) return false;
  for (size_t i = 0; i < range.size() / kBlockFloats; ++i) {
    const uint64_t hash = Hash(bytes.subspan(i * kBlockBytes, kBlockBytes));
    if (hash != blocks_.at(range.begin / kBlockFloats + i)) return false;
  }
  return true;
}

Reference::Reference(const Job& job)
    : job_(job),
      rules_(RulesOfServers(job)),
      model_(job, rules_),
      carried_(job.spec().micro_batches()) {
  if (job.spec().mode() == pb::MODE_DILOCO) {
    replicas_.assign(carried_.size(), PlainModel(job, job.declaration()));
    packed_.resize(carried_.size());
  }
  model_.Initialize();
  Record({}, {});
  const pb::Declaration& model = job.declaration();
  Run({.data_size = model.data_size(),
       .batch_size = model.batch_size(),
       .shuffle = model.shuffle(),
       .drop_last = model.drop_last()},
      model.steps());
  for (std::optional<Script> script = job.script(); script && !script->ended();) {
    const pb::Stage stage = script->stage();
    const uint64_t before = steps();
    Run({.step = stage.step(),
         .data_size = stage.data_size(),
         .batch_size = stage.batch_size(),
         .epoch = stage.epoch(),
         .batch = stage.batch(),
         .shuffle = stage.shuffle(),
         .drop_last = stage.drop_last()},
        stage.steps());
    pb::Stage& recorded = stages_.emplace_back(stage);
    recorded.set_step(before);
    recorded.set_steps(steps() - before);
    if (RoundLength(job.spec()) > 1) {
      recorded.set_local_step(stage.step());
      recorded.set_local_steps(stage.steps());
    }
    const bool call = stage.kind() == pb::Stage::KIND_ONCE;
    script->Proceed(call ? Script::ResultOf(steps_.back().digest, 0) : "");
  }
}

bool Reference::BeginsWith(const Stages& stages) const {
  size_t index = 0;
  for (pb::Stage stage : stages) {
    if (stage.kind() == pb::Stage::KIND_END) return std::cmp_equal(index + 1, stages.size());
    if (index == stages_.size()) return false;
    const pb::Stage& truth = stages_[index++];
    if (truth.kind() == pb::Stage::KIND_ONCE) {
      if (truth.step() <= known() && Script::DigestOf(stage.result()) != at(truth.step()).digest) {
        return false;
      }
      stage.clear_result();
    }
    if (stage.SerializeAsString() != truth.SerializeAsString()) return false;
  }
  return true;
}

Step Reference::RoundOf(uint64_t batch) const {
  return Step{batch < rounds_.size() ? rounds_[batch] : rounds_.back() + 1};
}

Step Reference::BlamedFor(uint64_t batch) const {
  if (!job_.asynchronous()) return RoundOf(batch);
  return Step{batch - (batch - LoopOf(batch).step - 1) % job_.period()};
}

const Loop& Reference::LoopOf(uint64_t batch) const {
  return *std::prev(std::ranges::lower_bound(loops_, batch, {}, &Loop::step));
}

pb::Task Reference::TaskFor(uint64_t batch, uint32_t micro_batch) const {
  const SampleOrder order(LoopOf(batch), job_.spec().seed(), job_.spec().micro_batches());
  pb::Task task;
  task.set_kind(pb::Task::KIND_COMPUTE);
  task.set_step(batch);
  task.set_batch(batch);
  task.set_seed(TaskSeed(job_.spec().seed(), Step{batch}, MicroBatch{micro_batch}));
  for (const uint64_t sample : order.Samples(Step{batch}, MicroBatch{micro_batch})) {
    task.add_samples(sample);
  }
  return task;
}

std::optional<Step> Reference::doomed_step() const {
  const std::optional<Step> batch = job_.doomed_step();
  return batch && *batch < rounds_.size() ? std::optional(BlamedFor(*batch)) : std::nullopt;
}

const Reference::StepResult& Reference::Append(const Gradient* gradient, bool overtaken) {
  PlainModel::Stepped stepped{.skipped = true};
  if (gradient != nullptr) stepped = model_.Update(Next(known()), {gradient, 1});
  if (overtaken) model_.AverageSharedBuffers(history_.back().arrays[0]);
  Record({}, stepped);
  return steps_.back();
}

void Reference::GoBackTo(uint64_t step) {
  model_ = history_.at(step);
  history_.resize(step + 1, model_);
  steps_.resize(step + 1);
}

void Reference::Run(const Loop& loop, uint64_t batches) {
  if (batches == 0) return;
  loops_.push_back(loop);
  const SampleOrder order(loop, job_.spec().seed(), job_.spec().micro_batches());
  const uint64_t end = loop.step + batches + 1;
  for (uint64_t first = loop.step + 1; first < end; first = rounds_.size()) {
    rounds_.resize(std::min(first + RoundLength(job_.spec()), end), Next(steps()));
    if (job_.sync()) TakeStep(order, Step{first});
    if (!replicas_.empty()) TakeRound(order, {first, rounds_.size()});
  }
}

void Reference::TakeStep(const SampleOrder& order, Step step) {
  StepResult result;
  std::vector<Gradient> gradients;
  for (uint32_t i = 0; i < order.MicroBatches(step); ++i) {
    pb::Task task = TaskFor(step, i);
    task.set_data(carried_[i]);
    const Gradient& gradient = gradients.emplace_back(model_.Differentiate(task));
    result.gradients.emplace_back(gradient.dense);
    result.rows_read.push_back(gradient.rows.digest);
    result.samples += task.samples_size();
  }
  const PlainModel::Stepped stepped = model_.Update(step, gradients);
  for (size_t i = 0; i < gradients.size() && !stepped.skipped; ++i) {
    carried_[i] = gradients[i].outcome.data();
  }
  Record(std::move(result), stepped);
}

void Reference::TakeRound(const SampleOrder& order, Range batches) {
  StepResult result;
  std::vector<PlainModel> replicas = replicas_;
  std::vector<std::string> carried = carried_;
  std::vector<Gradient> changes;
  for (uint32_t i = 0; i < replicas.size(); ++i) {
    PlainModel& replica = replicas[i];
    replica.arrays[0] = model_.arrays[0];
    std::optional<double> weight;
    for (uint64_t batch = batches.begin; batch < batches.end; ++batch) {
      if (i >= order.MicroBatches(Step{batch})) continue;
      pb::Task task = TaskFor(batch, i);
      task.set_data(carried[i]);
      result.samples += task.samples_size();
      Gradient gradient = replica.Differentiate(task);
      const double own = gradient.outcome.weight();
      gradient.outcome.set_weight(own > 0 ? 1 : 0);
      const bool skipped = replica.Update(Step{batch}, {&gradient, 1}).skipped;
      weight = weight.value_or(0) + (skipped ? 0 : own);
      if (!skipped) carried[i] = gradient.outcome.data();
    }
    if (!weight) break;

    Gradient& change = changes.emplace_back(Gradient{.dense = replica.arrays[0]});
    change.outcome.set_weight(*weight);
    for (uint32_t tensor = 0; tensor < job_.layout().tensors().size(); ++tensor) {
      if (InfoOf(rules_, tensor).kind() != pb::TensorInfo::KIND_PARAMETER) continue;
      const Range range = job_.layout().tensors()[tensor];
      for (uint64_t at = range.begin; at < range.end; ++at) {
        change.dense[at] = model_.arrays[0][at] - change.dense[at];
      }
    }
    result.gradients.emplace_back(change.dense);
  }
  const PlainModel::Stepped stepped = model_.Update(Next(known()), changes);
  for (size_t i = 0; i < changes.size() && !stepped.skipped; ++i) {
    packed_[i] = Packed(replicas[i], carried[i]);
    replicas_[i] = std::move(replicas[i]);
    carried_[i] = std::move(carried[i]);
  }
  Record(std::move(result), stepped);
}

void Reference::Record(StepResult result, PlainModel::Stepped stepped) {
  result.norm = stepped.norm;
  result.skipped = stepped.skipped;
  for (const std::vector<float>& array : model_.arrays) result.arrays.emplace_back(array);
  result.updates = model_.updates;
  result.carried = replicas_.empty() ? carried_ : packed_;
  std::string own_state;
  if (!model_.momentum.empty()) {
    own_state = job_.declaration().resident() ? job_.SaveResident(model_.momentum)
                                              : Job::SaveOwn(model_.momentum);
  }
  result.own_state = Hash(std::as_bytes(std::span(own_state)));
  for (PlainTable& table : model_.tables) {
    table.Age(Step{steps_.size()});
    for (const std::vector<float>& records : {table.Rows(), table.Waiting()}) {
      result.sections.push_back(Hash(std::as_bytes(std::span(records))));
    }
  }
  result.digest = model_.Digest();
  steps_.push_back(std::move(result));
  if (job_.asynchronous()) history_.push_back(model_);
}

}  // namespace paceline::sim
