#include "kernels/optimizer.h"

#include "kernels/float_mode.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/optimizer.cc"
#include "hwy/foreach_target.h"  // Must precede every other use of Highway.

#include "hwy/highway.h"
#include "kernels/mean-inl.h"
#include "kernels/rules-inl.h"

HWY_BEFORE_NAMESPACE();
namespace paceline::kernels::HWY_NAMESPACE {
namespace {

template <class D, class V>
HWY_INLINE V Clipped(D d, V gradient, Clip clip) {
  gradient = gradient * hn::Set(d, clip.scale);
  // Not Min() and Max(), whose results for a NaN depend on the target.
  const auto high = hn::Set(d, clip.limit);
  const auto low = hn::Set(d, -clip.limit);
  gradient = hn::IfThenElse(gradient > high, high, gradient);
  return hn::IfThenElse(gradient < low, low, gradient);
}

// One pass over memory: sums, clips, decays, and applies the rule.
template <class Rule>
struct FusedUpdate {
  ShortSum sum;
  Clip clip;
  float weight_decay;
  Rule rule;
  float* weights;
  State state;  // Null where unused.

  HWY_INLINE void Prefetch(size_t i) const {
    sum.Prefetch(i);
    PrefetchAhead(weights + i);
    if (state[0] != nullptr) PrefetchAhead(state[0] + i);
    if (state[1] != nullptr) PrefetchAhead(state[1] + i);
    if (state[2] != nullptr) PrefetchAhead(state[2] + i);
  }

  template <class D>
  HWY_INLINE void operator()(D d, size_t i) const {
    auto gradient = Clipped(d, sum.Load(d, i), clip);
    const auto old_weights = hn::LoadU(d, weights + i);
    if (weight_decay != 0) gradient = Add(d, gradient, old_weights, weight_decay);
    hn::StoreU(rule(d, old_weights, gradient, state, i), d, weights + i);
  }
};

template <class Rule>
HWY_NOINLINE void Run(const FusedUpdate<Rule>& update, size_t count) {
  ForEachVector(count, update);
}

template <class Rule>
void Apply(const Rule& rule, const Hyperparameters& h, const Mean& gradient, Clip clip,
           const Parameters& parameters) {
  if (h.maximize) clip.scale = -clip.scale;  // The limit is symmetric, so negating first is exact.
  const float weight_decay = h.algorithm == Algorithm::kAdamW ? 0 : Round(h.weight_decay);
  const size_t state_arrays = StateArrays(h);
  const auto update_piece = [&](const ShortSum& sum, size_t offset, size_t length) HWY_ATTR {
    FusedUpdate<Rule> update = {sum, clip, weight_decay, rule, parameters.weights + offset, {}};
    for (size_t k = 0; k < state_arrays; ++k) update.state[k] = parameters.state[k] + offset;
    Run(update, length);
  };
  ForEachPiece(gradient, parameters.count, update_piece);
}

void Update(const Hyperparameters& h, int64_t update, const Mean& gradient, Clip clip,
            const Parameters& parameters) {
  switch (h.algorithm) {
    case Algorithm::kSgd:
      return Apply(SgdRule(h, update), h, gradient, clip, parameters);
    case Algorithm::kAdam:
    case Algorithm::kAdamW:
      return Apply(AdamRule(h, update), h, gradient, clip, parameters);
    case Algorithm::kAdagrad:
      return Apply(AdagradRule(h, update), h, gradient, clip, parameters);
    case Algorithm::kRmsprop:
      return Apply(RmspropRule(h), h, gradient, clip, parameters);
  }
}

template <class Rule>
struct RowUpdate {
  const float* gradient;
  Clip clip;
  const Rule& rule;
  float* weights;
  State state;

  HWY_INLINE void Prefetch(size_t /*i*/) const {}
  template <class D>
  HWY_INLINE void operator()(D d, size_t i) const {
    const auto clipped = Clipped(d, hn::LoadU(d, gradient + i), clip);
    hn::StoreU(rule(d, hn::LoadU(d, weights + i), clipped, state, i), d, weights + i);
  }
};

template <class Rule>
void ApplyToRows(const Rule rule, size_t state_arrays, const float* gradients, Clip clip,
                 std::span<float* const> rows, size_t width) {
  for (size_t i = 0; i < rows.size(); ++i) {
    if (i + kRowsAhead < rows.size() && rows[i + kRowsAhead] != nullptr) {
      PrefetchRow(rows[i + kRowsAhead], (1 + state_arrays) * width);
    }
    if (rows[i] == nullptr) continue;
    RowUpdate<Rule> update = {gradients + i * width, clip, rule, rows[i], {}};
    for (size_t k = 0; k < state_arrays; ++k) update.state[k] = rows[i] + (1 + k) * width;
    ForEachVector(width, update);
  }
}

void UpdateRows(Hyperparameters h, int64_t update, const float* gradients, Clip clip,
                std::span<float* const> rows, size_t width) {
  if (h.maximize) clip.scale = -clip.scale;
  h.initial_accumulator_value = 0;
  const auto apply = [&](const auto& rule) HWY_ATTR {
    ApplyToRows(rule, StateArrays(h), gradients, clip, rows, width);
  };
  if (h.algorithm == Algorithm::kSgd) return apply(SgdRule(h, update));
  if (h.algorithm == Algorithm::kAdagrad) return apply(AdagradRule(h, update));
  apply(SparseAdamRule(h, update));
}

struct ClipInto {
  const float* gradient;
  Clip clip;
  float* out;

  HWY_INLINE void Prefetch(size_t i) const { PrefetchAhead(gradient + i); }
  template <class D>
  HWY_INLINE void operator()(D d, size_t i) const {
    hn::StoreU(Clipped(d, hn::LoadU(d, gradient + i), clip), d, out + i);
  }
};

void StoreClipped(const float* gradient, Clip clip, size_t count, float* out) {
  ForEachVector(count, ClipInto{gradient, clip, out});
}

}  // namespace
}  // namespace paceline::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace paceline::kernels {

HWY_EXPORT(Update);
HWY_EXPORT(UpdateRows);
HWY_EXPORT(StoreClipped);

size_t StateArrays(const Hyperparameters& hyperparameters) {
  const size_t momentum_buffers = hyperparameters.momentum != 0 ? 1 : 0;
  switch (hyperparameters.algorithm) {
    case Algorithm::kSgd:
      return momentum_buffers;
    case Algorithm::kAdam:
    case Algorithm::kAdamW:
      return hyperparameters.amsgrad ? 3 : 2;
    case Algorithm::kAdagrad:
      return 1;
    case Algorithm::kRmsprop:
      return (hyperparameters.centered ? 2 : 1) + momentum_buffers;
  }
  return 0;
}

void Update(const Hyperparameters& hyperparameters, int64_t update, const Mean& gradient, Clip clip,
            const Parameters& parameters) {
  const ScopedFloatMode mode;
  HWY_DYNAMIC_DISPATCH(Update)(hyperparameters, update, gradient, clip, parameters);
}

void UpdateRows(const Hyperparameters& hyperparameters, int64_t update, const float* gradients,
                Clip clip, std::span<float* const> rows, size_t width) {
  const ScopedFloatMode mode;
  HWY_DYNAMIC_DISPATCH(UpdateRows)(hyperparameters, update, gradients, clip, rows, width);
}

void StoreClipped(const float* gradient, Clip clip, size_t count, float* out) {
  const ScopedFloatMode mode;
  HWY_DYNAMIC_DISPATCH(StoreClipped)(gradient, clip, count, out);
}

}  // namespace paceline::kernels
#endif
