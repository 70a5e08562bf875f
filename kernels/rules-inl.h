// The optimizers' update rules, on one vector of parameters.
//
// Each follows PyTorch's single-tensor implementation operation by operation: coefficients are
// computed as doubles and rounded once, and a multiply is fused with an add exactly where PyTorch's
// CPU kernels fuse them. With large weights, one different rounding is already more than 1e-6.
//
// Highway includes this once for each target, hence the toggling guard.
#if defined(PACELINE_KERNELS_RULES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef PACELINE_KERNELS_RULES_INL_H_
#undef PACELINE_KERNELS_RULES_INL_H_
#else
#define PACELINE_KERNELS_RULES_INL_H_
#endif

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>

#include "hwy/highway.h"
#include "kernels/optimizer.h"

HWY_BEFORE_NAMESPACE();
namespace paceline::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// a * b + c, rounded once. Highway's MulAdd rounds twice on a target without the instruction.
template <class D, class V>
HWY_INLINE V Fma([[maybe_unused]] D d, V a, V b, V c) {
#if HWY_TARGET <= HWY_AVX2  // Better targets have lower numbers.
  return hn::MulAdd(a, b, c);
#else
  std::array<float, hn::MaxLanes(D())> x, y, z;
  hn::StoreU(a, d, x.data());
  hn::StoreU(b, d, y.data());
  hn::StoreU(c, d, z.data());
  for (size_t lane = 0; lane < z.size(); ++lane) z[lane] = std::fma(x[lane], y[lane], z[lane]);
  return hn::LoadU(d, z.data());
#endif
}

// The next four are PyTorch's operations of the same names.
template <class D, class V>
HWY_INLINE V Add(D d, V self, V other, float alpha) {
  return Fma(d, other, hn::Set(d, alpha), self);
}

template <class D, class V>
HWY_INLINE V Addcmul(D d, V self, V a, V b, float value) {
  return Fma(d, hn::Set(d, value) * a, b, self);
}

template <class D, class V>
HWY_INLINE V Addcdiv(D d, V self, V a, V b, float value) {
  return self + hn::Set(d, value) * a / b;
}

template <class D, class V>
HWY_INLINE V Lerp(D d, V start, V end, float weight) {
  return weight < 0.5F ? Add(d, start, end - start, weight) : Add(d, end, end - start, weight - 1);
}

// Unlike std::pow, this gives the same bits with every C library and processor.
inline double Power(double base, int64_t exponent) {
  double power = 1;
  for (; exponent > 0; exponent /= 2, base *= base) {
    if (exponent % 2 == 1) power *= base;
  }
  return power;
}

inline float Round(double coefficient) { return static_cast<float>(coefficient); }

// A rule maps (weights, gradient) to the new weights, and updates its state at element `i`. The
// gradient already includes a coupled weight decay.
using State = std::array<float*, kMaxStateArrays>;

// State: the momentum buffer, if there is momentum.
class SgdRule {
 public:
  SgdRule(const Hyperparameters& h, int64_t update)
      : step_(Round(-h.lr)),
        momentum_(Round(h.momentum)),
        undamped_(Round(1 - h.dampening)),
        has_momentum_(h.momentum != 0),
        nesterov_(h.nesterov),
        first_(update == 1) {}

  template <class D, class V>
  HWY_INLINE V operator()(D d, V weights, V gradient, const State& state, size_t i) const {
    if (has_momentum_) {
      V buffer = gradient;
      if (!first_) {
        buffer = Add(d, hn::LoadU(d, state[0] + i) * hn::Set(d, momentum_), gradient, undamped_);
      }
      hn::StoreU(buffer, d, state[0] + i);
      gradient = nesterov_ ? Add(d, gradient, buffer, momentum_) : buffer;
    }
    return Add(d, weights, gradient, step_);
  }

 private:
  float step_, momentum_, undamped_;
  bool has_momentum_, nesterov_, first_;
};

// Adam and AdamW. State: the first moment, the second, and with AMSGrad the second's maximum.
class AdamRule {
 public:
  AdamRule(const Hyperparameters& h, int64_t update)
      : step_(Round(-h.lr / (1 - Power(h.beta1, update)))),
        shrink_(h.algorithm == Algorithm::kAdamW ? Round(1 - h.lr * h.weight_decay) : 1),
        rate1_(Round(1 - h.beta1)),
        beta2_(Round(h.beta2)),
        rate2_(Round(1 - h.beta2)),
        correction_(Round(std::sqrt(1 - Power(h.beta2, update)))),
        eps_(Round(h.eps)),
        amsgrad_(h.amsgrad) {}

  template <class D, class V>
  HWY_INLINE V operator()(D d, V weights, V gradient, const State& state, size_t i) const {
    const V first = Lerp(d, hn::LoadU(d, state[0] + i), gradient, rate1_);
    V second = hn::LoadU(d, state[1] + i) * hn::Set(d, beta2_);
    second = Addcmul(d, second, gradient, gradient, rate2_);
    hn::StoreU(first, d, state[0] + i);
    hn::StoreU(second, d, state[1] + i);
    if (amsgrad_) {
      // Not Max(), whose result for a NaN depends on the target.
      const V largest = hn::LoadU(d, state[2] + i);
      second = hn::IfThenElse(largest > second, largest, second);
      hn::StoreU(second, d, state[2] + i);
    }
    const V denominator = hn::Sqrt(second) / hn::Set(d, correction_) + hn::Set(d, eps_);
    return Addcdiv(d, weights * hn::Set(d, shrink_), first, denominator, step_);
  }

 private:
  float step_, shrink_, rate1_, beta2_, rate2_, correction_, eps_;
  bool amsgrad_;
};

// State: the first moment and the second. Unlike Adam, it adds `eps` before correcting the bias.
class SparseAdamRule {
 public:
  SparseAdamRule(const Hyperparameters& h, int64_t update)
      : step_(Round(-h.lr * std::sqrt(1 - Power(h.beta2, update)) / (1 - Power(h.beta1, update)))),
        rate1_(Round(1 - h.beta1)),
        rate2_(Round(1 - h.beta2)),
        eps_(Round(h.eps)) {}

  template <class D, class V>
  HWY_INLINE V operator()(D d, V weights, V gradient, const State& state, size_t i) const {
    V first = hn::LoadU(d, state[0] + i);
    V second = hn::LoadU(d, state[1] + i);
    first = first + (gradient - first) * hn::Set(d, rate1_);
    second = second + (gradient * gradient - second) * hn::Set(d, rate2_);
    hn::StoreU(first, d, state[0] + i);
    hn::StoreU(second, d, state[1] + i);
    return weights + hn::Set(d, step_) * (first / (hn::Sqrt(second) + hn::Set(d, eps_)));
  }

 private:
  float step_, rate1_, rate2_, eps_;
};

// State: the sum of squares.
class AdagradRule {
 public:
  AdagradRule(const Hyperparameters& h, int64_t update)
      : step_(Round(-h.lr / (1 + static_cast<double>(update - 1) * h.lr_decay))),
        initial_(update == 1 ? Round(h.initial_accumulator_value) : 0),
        eps_(Round(h.eps)) {}

  template <class D, class V>
  HWY_INLINE V operator()(D d, V weights, V gradient, const State& state, size_t i) const {
    const V sum = Fma(d, gradient, gradient, hn::LoadU(d, state[0] + i) + hn::Set(d, initial_));
    hn::StoreU(sum, d, state[0] + i);
    return Addcdiv(d, weights, gradient, hn::Sqrt(sum) + hn::Set(d, eps_), step_);
  }

 private:
  float step_, initial_, eps_;
};

// State: the mean square, then the mean if centered, then the momentum buffer if there is momentum.
class RmspropRule {
 public:
  explicit RmspropRule(const Hyperparameters& h)
      : step_(Round(-h.lr)),
        alpha_(Round(h.alpha)),
        rate_(Round(1 - h.alpha)),
        momentum_(Round(h.momentum)),
        eps_(Round(h.eps)),
        has_momentum_(h.momentum != 0),
        centered_(h.centered) {}

  template <class D, class V>
  HWY_INLINE V operator()(D d, V weights, V gradient, const State& state, size_t i) const {
    V square = hn::LoadU(d, state[0] + i) * hn::Set(d, alpha_);
    square = Addcmul(d, square, gradient, gradient, rate_);
    hn::StoreU(square, d, state[0] + i);
    if (centered_) {
      const V mean = Lerp(d, hn::LoadU(d, state[1] + i), gradient, rate_);
      hn::StoreU(mean, d, state[1] + i);
      square = Addcmul(d, square, mean, mean, -1);
      // Rounding or flushing can take the variance below zero, where its root would be NaN.
      square = hn::IfThenZeroElse(square < hn::Zero(d), square);
    }
    const V denominator = hn::Sqrt(square) + hn::Set(d, eps_);
    if (!has_momentum_) return Addcdiv(d, weights, gradient, denominator, step_);

    float* const stored = (centered_ ? state[2] : state[1]) + i;
    const V buffer = hn::LoadU(d, stored) * hn::Set(d, momentum_) + gradient / denominator;
    hn::StoreU(buffer, d, stored);
    return Add(d, weights, buffer, step_);
  }

 private:
  float step_, alpha_, rate_, momentum_, eps_;
  bool has_momentum_, centered_;
};

}  // namespace paceline::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // PACELINE_KERNELS_RULES_INL_H_
