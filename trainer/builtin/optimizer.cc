#include "trainer/builtin/optimizer.h"

#include <cmath>
#include <numbers>

namespace paceline {
namespace {

template <typename AdamSpec>
paceline_optimizer AdamFamily(uint32_t algorithm, const AdamSpec& adam) {
  return {.algorithm = algorithm,
          .amsgrad = adam.amsgrad(),
          .lr = adam.lr(),
          .weight_decay = adam.weight_decay(),
          .beta1 = adam.beta1(),
          .beta2 = adam.beta2(),
          .eps = adam.eps()};
}

paceline_optimizer Unscaled(const pb::OptimizerSpec& spec) {
  if (spec.has_adam()) return AdamFamily(PACELINE_ADAM, spec.adam());
  if (spec.has_adamw()) return AdamFamily(PACELINE_ADAMW, spec.adamw());
  if (spec.has_adagrad()) {
    const pb::Adagrad& adagrad = spec.adagrad();
    return {.algorithm = PACELINE_ADAGRAD,
            .lr = adagrad.lr(),
            .weight_decay = adagrad.weight_decay(),
            .eps = adagrad.eps(),
            .lr_decay = adagrad.lr_decay(),
            .initial_accumulator_value = adagrad.initial_accumulator_value()};
  }
  if (spec.has_rmsprop()) {
    const pb::Rmsprop& rmsprop = spec.rmsprop();
    return {.algorithm = PACELINE_RMSPROP,
            .centered = rmsprop.centered(),
            .lr = rmsprop.lr(),
            .weight_decay = rmsprop.weight_decay(),
            .momentum = rmsprop.momentum(),
            .eps = rmsprop.eps(),
            .alpha = rmsprop.alpha()};
  }
  const pb::Sgd& sgd = spec.sgd();
  return {.algorithm = PACELINE_SGD,
          .nesterov = sgd.nesterov(),
          .lr = sgd.lr(),
          .weight_decay = sgd.weight_decay(),
          .momentum = sgd.momentum(),
          .dampening = sgd.dampening()};
}

double RateScale(const pb::JobSpec& spec) {
  const pb::OptimizerSpec& optimizer = spec.optimizer();
  if (optimizer.lr_scaling() == pb::OptimizerSpec::LR_SCALING_NONE) return 1;
  const double ratio = static_cast<double>(spec.batch_size()) / optimizer.base_batch_size();
  return optimizer.lr_scaling() == pb::OptimizerSpec::LR_SCALING_SQRT ? std::sqrt(ratio) : ratio;
}

}  // namespace

paceline_optimizer BaseOptimizer(const pb::JobSpec& spec) {
  paceline_optimizer optimizer = Unscaled(spec.optimizer());
  optimizer.lr *= RateScale(spec);
  return optimizer;
}

double ScheduledRate(const pb::Schedule& schedule, double full_rate, uint64_t step,
                     uint64_t total_steps) {
  const uint64_t warmup = schedule.warmup_steps();
  if (step <= warmup) return full_rate * (static_cast<double>(step) / static_cast<double>(warmup));

  const uint64_t done = step - 1 - warmup;
  if (schedule.has_step()) {
    const uint64_t decays = done / schedule.step().every_steps();
    return full_rate * std::pow(schedule.step().gamma(), static_cast<double>(decays));
  }
  if (schedule.has_cosine()) {
    const double progress = static_cast<double>(done) / static_cast<double>(total_steps - warmup);
    return std::lerp(schedule.cosine().min_lr(), full_rate,
                     (1 + std::cos(std::numbers::pi * progress)) / 2);
  }
  return full_rate;
}

}  // namespace paceline
