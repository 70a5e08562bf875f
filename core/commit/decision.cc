#include "core/commit/decision.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/base/exact_sum.h"

namespace paceline {

double NormOf(std::span<const pb::Ready* const> parts) {
  ExactSum squares;
  bool finite = true;
  for (const pb::Ready* part : parts) {
    squares.Add({part->squares().data(), static_cast<size_t>(part->squares_size())});
    finite = finite && part->finite();
  }
  return finite ? std::sqrt(squares.Value()) : std::numeric_limits<double>::infinity();
}

void SetSkipAndClip(std::span<const pb::Ready* const> parts, double clip_grad_norm,
                    pb::Decision& decision) {
  constexpr double kClipEpsilon = 1e-6;  // As in torch.nn.utils.clip_grad_norm_.
  const double norm = NormOf(parts);
  decision.set_grad_norm(norm);
  decision.set_skip(!std::isfinite(norm) || parts[0]->weightless());
  decision.set_scale(static_cast<float>(
      clip_grad_norm > 0 ? std::min(1.0, clip_grad_norm / (norm + kClipEpsilon)) : 1.0));
}

}  // namespace paceline
