// How a seed becomes a job: its mode, its model and its processes.
#include <algorithm>
#include <string>
#include <utility>

#include "core/checkpoint/download.h"
#include "core/model/declaration.h"
#include "core/model/placement.h"
#include "sim/job.h"
#include "sim/world.h"

namespace paceline::sim {
namespace {

// One seed in this many has a crowd of workers.
constexpr uint64_t kCrowdedEvery = 500;
constexpr int32_t kCrowd = 256;

// A spec with nothing but the mode and its options.
pb::JobSpec DrawMode(uint64_t seed) {
  pb::JobSpec spec;
  Random random(Draw(seed, kModeStream));
  if (seed % kCrowdedEvery == 0 || random.Chance(0.6)) return spec;
  spec.set_mode(random.Pick({pb::MODE_ASYNC, pb::MODE_ASYNC, pb::MODE_EASGD, pb::MODE_DILOCO}));
  if (spec.mode() == pb::MODE_ASYNC) {
    if (random.Chance(0.45)) spec.mutable_async()->set_push(pb::AsyncSpec::PUSH_DELTA);
    spec.mutable_async()->set_max_staleness(random.Pick({0, 1, 3, 64}));
  } else if (spec.mode() == pb::MODE_EASGD) {
    spec.mutable_easgd()->set_period(random.Between(1, 4));
    spec.mutable_easgd()->set_moving_rate(random.Pick({0.125, 0.5}));
    spec.mutable_easgd()->set_rho(random.Pick({0.0, 0.25}));
  } else {
    spec.mutable_diloco()->set_period(random.Between(1, 4));
    spec.mutable_diloco()->set_outer_momentum(random.Pick({0.0, 0.9, 0.9}));
  }
  return spec;
}

pb::Hyperparameters DrawOptimizer(Random& random) {
  pb::Hyperparameters group;
  group.set_algorithm(static_cast<pb::Hyperparameters::Algorithm>(
      random.Between(0, pb::Hyperparameters::ALGORITHM_RMSPROP)));
  group.set_lr(random.Pick({0.003, 0.05}));
  group.set_weight_decay(random.Pick({0.0, 0.1}));
  group.set_momentum(random.Pick({0.0, 0.9}));
  group.set_nesterov(group.momentum() > 0 && random.Chance(0.5));
  group.set_beta1(0.9);
  group.set_beta2(0.99);
  group.set_alpha(0.9);
  group.set_eps(1e-6);
  group.set_lr_decay(random.Pick({0.0, 0.1}));
  group.set_initial_accumulator_value(random.Pick({0.0, 0.5}));
  group.set_amsgrad(random.Chance(0.3));
  group.set_centered(random.Chance(0.3));
  return group;
}

// Anywhere among the parameters, so that shards end within these too.
void AddUntrained(pb::Declaration& model, Random& random) {
  using Info = pb::TensorInfo;
  Info& tensor = *model.add_tensors();
  tensor.set_name("u" + std::to_string(model.tensors_size()));
  tensor.set_kind(random.Chance(0.75) ? Info::KIND_BUFFER : Info::KIND_CONSTANT);
  tensor.set_dtype(random.Pick({Info::DTYPE_F32, Info::DTYPE_F32, Info::DTYPE_F64, Info::DTYPE_F16,
                                Info::DTYPE_BF16, Info::DTYPE_I64, Info::DTYPE_U8}));
  if (random.Chance(0.8)) tensor.add_shape(random.Between(1, random.Pick({9, 90, 900})));
  tensor.set_hidden(random.Chance(0.2));
  if (random.Chance(0.2)) tensor.add_aliases("tied-" + tensor.name());
  const int last = model.tensors_size() - 1;
  model.mutable_tensors()->SwapElements(last, random.Between(0, last));
}

void AddTable(pb::Declaration& model, Random& random) {
  using Group = pb::Hyperparameters;
  pb::TensorInfo& table = *model.add_tensors();
  table.set_name("e" + std::to_string(model.tensors_size()));
  table.set_group(model.groups_size());
  Group& group = *model.add_groups() = DrawOptimizer(random);
  group.set_algorithm(
      random.Pick({Group::ALGORITHM_SGD, Group::ALGORITHM_ADAM, Group::ALGORITHM_ADAGRAD}));
  group.clear_weight_decay();
  group.clear_momentum();
  group.clear_nesterov();
  group.clear_amsgrad();

  const bool keyed = random.Chance(0.5);
  table.set_kind(keyed ? pb::TensorInfo::KIND_KEYED_TABLE : pb::TensorInfo::KIND_TABLE);
  table.add_shape(keyed ? 0 : random.Between(1, 40));
  // Now and then so wide that its records take several extents.
  table.add_shape(random.Chance(0.01) ? 9000 : random.Pick({1, 3, 20}));
  if (keyed) {
    table.set_deviation(1);
    table.set_admit_after(random.Pick({0, 1, 2, 3}));
    table.set_evict_after(random.Pick({0, 1, 2, 5}));
  }
  const int last = model.tensors_size() - 1;
  model.mutable_tensors()->SwapElements(last, random.Between(0, last));
}

pb::Declaration DrawDeclaration(bool crowded, const pb::JobSpec& mode, pb::Strategy strategy,
                                Random& random) {
  pb::Declaration model;
  for (uint64_t i = random.Between(1, 2); i > 0; --i) *model.add_groups() = DrawOptimizer(random);
  for (uint64_t i = random.Between(1, 5); i > 0; --i) {
    pb::TensorInfo& tensor = *model.add_tensors();
    tensor.set_name("t" + std::to_string(i));
    tensor.set_group(random.Between(0, model.groups_size() - 1));
    if (random.Chance(0.9)) tensor.add_shape(random.Between(1, 37));
    if (random.Chance(0.6)) tensor.add_shape(random.Between(1, crowded ? 150 : 400));
  }
  // Without state, the steps of a trainer that runs free can be checked one by one.
  if (IsAsynchronous(mode) && StepsLocally(mode) && random.Chance(0.4)) {
    for (pb::Hyperparameters& group : *model.mutable_groups()) {
      group.set_algorithm(pb::Hyperparameters::ALGORITHM_SGD);
      group.clear_momentum();
      group.clear_nesterov();
    }
  } else if ((strategy != pb::STRATEGY_PS || StepsLocally(mode)) && random.Chance(0.4)) {
    model.mutable_groups(0)->set_algorithm(pb::Hyperparameters::ALGORITHM_OWN);
    model.mutable_groups(0)->set_options(std::to_string(model.groups(0).lr()));
  }
  model.set_resident(HasOwnOptimizer(model) && !StepsLocally(mode) && random.Chance(0.6));
  model.set_on_gpu(model.resident());
  if (!StepsLocally(mode) && random.Chance(strategy == pb::STRATEGY_HYBRID ? 0.9 : 0.4)) {
    for (uint64_t i = random.Between(1, 3); i > 0; --i) AddTable(model, random);
  }
  model.set_clip_grad_norm(random.Pick({0.0, 0.0, 0.5, 30.0}));
  model.set_clip_grad_value(random.Pick({0.0, 0.0, 0.2}));
  const bool staged = random.Chance(0.5);
  if (random.Chance(staged ? 0.9 : 0.1)) {
    for (uint64_t i = random.Between(1, 4); i > 0; --i) AddUntrained(model, random);
  }
  for (pb::TensorInfo& tensor : *model.mutable_tensors()) {
    tensor.set_shared(IsAsynchronous(mode) && tensor.kind() == pb::TensorInfo::KIND_BUFFER &&
                      random.Chance(0.5));
  }
  if (random.Chance(0.3)) {
    for (pb::TensorInfo& tensor : *model.mutable_tensors()) {
      if (tensor.kind() == pb::TensorInfo::KIND_PARAMETER) tensor.set_frozen(random.Chance(0.6));
    }
  }
  if (staged) return model;
  model.set_batch_size(crowded ? 2 * kCrowd : random.Between(8, 20));
  model.set_data_size(random.Between(1, 5 * model.batch_size()));
  model.set_drop_last(model.data_size() >= model.batch_size() && random.Chance(0.2));
  model.set_shuffle(random.Chance(0.7));
  model.set_steps(random.Between(1, crowded ? 8 : 24));
  return model;
}

pb::Declaration PlainDeclaration(Job::Plain plain) {
  pb::Declaration model;
  model.add_groups()->set_lr(0.05);
  if (plain.own_optimizer) {
    model.mutable_groups(0)->set_algorithm(pb::Hyperparameters::ALGORITHM_OWN);
    model.mutable_groups(0)->set_options("0.05");
  }
  model.set_resident(plain.resident);
  model.set_on_gpu(plain.resident);
  model.add_tensors()->set_name("t");
  model.mutable_tensors(0)->add_shape(2 * kBlockFloats);
  model.set_batch_size(plain.workers);
  model.set_data_size(plain.workers * plain.steps);
  model.set_steps(plain.steps);
  return model;
}

}  // namespace

Job::Job(uint64_t seed)
    : Job(seed % kCrowdedEvery == 0, DrawMode(seed), Random(Draw(seed, kJobStream))) {
  Random random(Draw(seed, kPaceStream));
  if (!crowded_ && random.Chance(0.5)) pass_ = random.Lapse(2ms, 4s);

  // So that small groups and tiny models are laid out as large ones are.
  Random layout(Draw(seed, kGridStream));
  grid_rules_ = {
      .most_peers = layout.Pick({1U, 2U, 16U}),
      .fewest_bytes = std::max<uint64_t>(layout_.bytes() / layout.Pick({1, 2, 3, 64}), 1),
      .most_stripes = layout.Pick({1U, 2U, 8U})};
  if (strategy_ != pb::STRATEGY_PS && grid_rules_.most_peers < 16 && layout.Chance(0.3)) {
    file_.mutable_spec()->mutable_workers()->set_replicas(layout.Between(4, 11));
    file_.mutable_spec()->clear_state_copies();
  }
}

Job::Job(bool crowded, pb::JobSpec mode, Random random)
    : crowded_(crowded),
      // A crowd that all-reduces has too many links to simulate in good time.
      strategy_(crowded || mode.mode() != pb::MODE_SYNC
                    ? pb::STRATEGY_PS
                    : random.Pick({pb::STRATEGY_PS, pb::STRATEGY_ALLREDUCE, pb::STRATEGY_HYBRID})),
      declaration_(DrawDeclaration(crowded, mode, strategy_, random)),
      layout_(declaration_),
      noise_(2 * kStretchFloats),
      compute_(random.Lapse(1ms, 300ms)),
      scheduled_(random.Chance(0.5)),
      weighs_tokens_(random.Chance(0.5)),
      absence_(random.Pick({0.0, 0.2, 0.5})),
      weightlessness_(random.Pick({0.0, 0.0, 0.3})),
      overflow_(random.Pick({0.0, 0.0, crowded ? 0.001 : 0.05})) {
  pb::JobSpec& spec = *file_.mutable_spec() = std::move(mode);
  // Only by its loss can an elastic push be told from another for the same batches.
  if (spec.mode() == pb::MODE_EASGD) weightlessness_ = 0;
  for (float& value : noise_) value = UnitFloat(random.Bits()) - 0.5F;
  const bool staged = declaration_.steps() == 0;
  if (staged) {
    script_.emplace(random.Bits(), crowded ? 2 * kCrowd : 4, crowded ? 2 : 7,
                    /*heeds_results=*/!asynchronous());
  }
  if (random.Chance(0.02))
    doomed_step_ = Step{random.Between(1, staged ? 8 : declaration_.steps())};
  if (random.Chance(staged ? 0.7 : 0.1)) most_carried_ = random.Pick({3, 40, 600});
  // So that a checkpoint's carried state may take more than one extent.
  if (!crowded && random.Chance(0.005)) most_carried_ = kExtentFloats * sizeof(float);
  if (!StepsLocally(spec) && random.Chance(staged ? 0.3 : 0.05)) {
    initial_arrays_ = Arrays(declaration_);
    initial_updates_.resize(declaration_.tensors_size());
    for (uint64_t& updates : initial_updates_) updates = random.Between(0, 5);
  }

  file_.mutable_metadata()->set_name("simulated");
  spec.set_seed(random.Between(0, 1 << 30));
  spec.set_micro_batches(crowded ? random.Pick({8, 100, kCrowd}) : random.Between(1, 8));
  if (asynchronous()) spec.set_micro_batches(1);
  const bool implied = !sync() || strategy_ == pb::STRATEGY_ALLREDUCE ||
                       strategy_ == Decide(pb::STRATEGY_AUTO, declaration_);
  if (!implied || random.Chance(0.5)) spec.set_strategy(strategy_);
  spec.mutable_workers()->add_command("train");
  // Whether a job gives up is not in question here: faults must not be able to use this up.
  spec.set_backoff_limit(1000);
  spec.set_step_timeout_seconds(random.Pick({4, 20}));
  if (declaration_.resident()) spec.mutable_gpu()->set_timeout_seconds(random.Pick({3, 15}));
  if (sync() && !declaration_.resident() && random.Chance(0.2)) {
    spec.set_gradients(pb::GRADIENT_FORMAT_BF16);
  }
  Rearrange(spec, random);
}

Job::Job(Plain plain)
    : strategy_(plain.strategy),
      declaration_(PlainDeclaration(plain)),
      layout_(declaration_),
      noise_(2 * kStretchFloats),
      compute_(200ms),
      grid_rules_(plain.grid_rules) {
  Random random(kJobStream);
  for (float& value : noise_) value = UnitFloat(random.Bits()) - 0.5F;
  file_.mutable_metadata()->set_name("simulated");
  pb::JobSpec& spec = *file_.mutable_spec();
  spec.set_strategy(strategy_);
  spec.set_transport(pb::TRANSPORT_TCP);
  if (plain.mode != pb::MODE_SYNC) spec.set_mode(plain.mode);
  if (plain.mode == pb::MODE_DILOCO) spec.mutable_diloco()->set_period(2);
  if (plain.mode == pb::MODE_EASGD) {
    spec.mutable_easgd()->set_period(2);
    spec.mutable_easgd()->set_moving_rate(0.5);
  }
  spec.set_micro_batches(asynchronous() ? 1 : static_cast<int32_t>(plain.workers));
  if (strategy_ != pb::STRATEGY_ALLREDUCE) spec.mutable_parameter_servers()->set_replicas(2);
  if (plain.state_copies > 0) spec.set_state_copies(plain.state_copies);
  if (plain.check_fraction) spec.mutable_check()->set_fraction(*plain.check_fraction);
  if (plain.checkpoint_steps > 0)
    spec.mutable_checkpoint()->set_every_steps(plain.checkpoint_steps);
  spec.mutable_workers()->set_replicas(static_cast<int32_t>(plain.workers));
  spec.mutable_workers()->add_command("train");
}

void Job::Rearrange(pb::JobSpec& spec, Random& random) const {
  spec.clear_parameter_servers();
  if (strategy_ != pb::STRATEGY_ALLREDUCE) {
    spec.mutable_parameter_servers()->set_replicas(random.Between(1, 5));
    if (random.Chance(0.7)) spec.mutable_parameter_servers()->set_partitions(random.Between(1, 6));
  }
  spec.mutable_workers()->set_replicas(
      crowded_ ? kCrowd : random.Between(1, strategy_ == pb::STRATEGY_PS ? 8 : 5));
  spec.mutable_workers()->set_trainers(crowded_ ? 1 : random.Pick({1, 1, 2, 3}));
  spec.set_transport(
      random.Pick({pb::TRANSPORT_AUTO, pb::TRANSPORT_AUTO, pb::TRANSPORT_TCP, pb::TRANSPORT_GRPC}));
  pb::CheckpointPolicy& policy = *spec.mutable_checkpoint();
  policy.Clear();
  if (random.Chance(0.7)) policy.set_every_steps(random.Between(1, 8));
  if (random.Chance(0.3)) policy.set_every_seconds(ToSeconds(random.Lapse(50ms, 5s)));
  policy.set_keep(random.Between(1, 3));
  spec.clear_state_copies();
  if (!crowded_ && !IsAsynchronous(spec) && random.Chance(0.5)) {
    spec.set_state_copies(random.Pick({1, 2, 2, 2, 3}));
  }
  spec.mutable_check()->set_fraction(random.Pick({0.0, 0.01, 0.01, 0.3, crowded_ ? 0.01 : 1.0}));
}

}  // namespace paceline::sim
