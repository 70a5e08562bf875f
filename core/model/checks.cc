#include "core/model/checks.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "core/base/random.h"
#include "core/model/agenda.h"
#include "core/model/declaration.h"
#include "core/model/mode.h"
#include "core/runtime/work.h"

namespace paceline {
namespace {

constexpr uint64_t kFirstCheckedSteps = 3;
// A check comes up to so many steps early, so that it does not always meet the same phase of a
// program that alternates between several kinds of step.
constexpr uint64_t kMostJitterSteps = 12;

constexpr double kJumpFactor = 8;
constexpr double kUsualNormDecay = 0.95;
// Of the gradient's norm. Rounding in bfloat16 moves a deep model's gradient by a few hundredths.
constexpr double kRoundingTolerance = 0.1;

// Each run of 1 / fraction steps has one. In fixed point, so that the runs meet exactly.
bool IsSampled(uint64_t seed, double fraction, Step step) {
  constexpr uint64_t kOne = uint64_t{1} << 31;
  const auto share = static_cast<uint64_t>(std::ceil(fraction * kOne));
  const auto end_of = [&](uint64_t runs) { return (runs * kOne + share - 1) / share; };
  const uint64_t before = (step - 1) % kOne;
  const uint64_t run = before * share / kOne;
  const uint64_t choices = std::min(end_of(run + 1) - end_of(run), kMostJitterSteps);
  return before + 1 == end_of(run + 1) - Draw(seed, run) % choices;
}

double SquaredDistance(const pb::Fingerprint& a, const pb::Fingerprint& b) {
  double sum = 0;
  for (int i = 0; i < std::min(a.projections_size(), b.projections_size()); ++i) {
    sum += std::pow(a.projections(i) - b.projections(i), 2);
  }
  return sum;
}

}  // namespace

bool HasChecks(const pb::JobSpec& spec) {
  return spec.check().fraction() > 0 && !IsAsynchronous(spec);
}

bool IsCheckedStep(const pb::Plan& plan, Step step) {
  const pb::JobSpec& spec = plan.spec();
  return HasChecks(spec) &&
         ((step - 1) * RoundLength(spec) < kFirstCheckedSteps || step == LastStep(plan) ||
          step <= plan.inquiry_step() || IsSampled(spec.seed(), spec.check().fraction(), step));
}

bool IsQuarantined(const pb::Plan& plan, uint32_t worker, std::string_view node) {
  return std::ranges::any_of(plan.quarantines(), [&](const pb::Quarantine& each) {
    return each.worker() == worker && each.node() == node;
  });
}

bool IsJump(double norm, double usual_norm) {
  return !std::isfinite(norm) || (usual_norm > 0 && norm > kJumpFactor * usual_norm);
}

double NextUsualNorm(double norm, double usual_norm) {
  return std::isfinite(norm) ? std::max(norm, kUsualNormDecay * usual_norm) : usual_norm;
}

Likeness Compare(const pb::Fingerprint& a, const pb::Fingerprint& b, bool on_gpu) {
  if (!Difference(a.groups(), b.groups()).empty()) return Likeness::kDifferent;
  if (a.checksum() == b.checksum()) return Likeness::kSame;
  const bool unlike = a.platform() != b.platform();
  if (!unlike && !a.inexact() && !b.inexact()) return Likeness::kDifferent;
  if (!std::isfinite(a.squares()) || !std::isfinite(b.squares())) {
    return std::isfinite(a.squares()) || std::isfinite(b.squares()) ? Likeness::kDifferent
                                                                    : Likeness::kRounding;
  }
  const auto [less, more] = std::minmax({a.squares(), b.squares()});
  // GPUs of two kinds may draw other dropout masks from one seed, which leaves only the norms
  // alike.
  const bool close = unlike && on_gpu
                         ? more <= 4 * less
                         : SquaredDistance(a, b) <= kRoundingTolerance * kRoundingTolerance * more;
  return close ? Likeness::kRounding : Likeness::kDifferent;
}

std::string WhyInexact(const pb::Fingerprint& a, const pb::Fingerprint& b) {
  if (a.platform() == b.platform()) return "its GPU kernels are not deterministic";
  return fmt::format("its trainers round differently: one runs on {}, and another on {}",
                     a.platform(), b.platform());
}

// Buffers are named first, since they are few, and a gradient follows from them.
std::string DifferingTensors(const pb::Fingerprint& a, const pb::Fingerprint& b,
                             const pb::Declaration& declaration) {
  const size_t tensors = declaration.tensors_size();
  const size_t each = Fingerprinter::TensorsAPart(tensors);
  std::vector<const pb::TensorInfo*> firsts;
  for (int i = 0; i < std::min(a.parts_size(), b.parts_size()) && i * each < tensors; ++i) {
    if (a.parts(i) != b.parts(i)) firsts.push_back(&InfoOf(declaration, i * each));
  }
  if (firsts.empty()) return "its weight";
  const auto buffer = std::ranges::find(firsts, pb::TensorInfo::KIND_BUFFER, &pb::TensorInfo::kind);
  std::string text = buffer != firsts.end() ? "the buffer " + (*buffer)->name()
                                            : "the gradient of " + firsts[0]->name();
  if (each > 1) text += fmt::format(" or one of the {} tensors after it", each - 1);
  if (const size_t more = firsts.size() - 1; more > 0) {
    text += fmt::format(" (and {}{} more)", each > 1 ? "at least " : "", more);
  }
  return text;
}

void AddDense(const pb::Declaration& declaration, const pb::Outcome& outcome, const float* dense,
              Fingerprinter& fingerprinter) {
  if (outcome.weight() == 0) return;
  const Layout layout(declaration);
  for (const Segment& segment : layout.segments()) {
    if (std::ranges::binary_search(outcome.absent(), segment.tensor)) continue;
    const std::span floats(dense + segment.floats.begin, segment.floats.size());
    if (segment.kind == Segment::Kind::kBuffer) {
      const uint64_t bytes = Bytes(InfoOf(declaration, segment.tensor));
      fingerprinter.AddBuffer(segment.tensor, std::as_bytes(floats).first(bytes));
    } else if (segment.kind == Segment::Kind::kTrained) {
      ForEachStride({0, floats.size()}, [&](Range stride) {
        fingerprinter.AddGradient(segment.tensor, stride.begin,
                                  floats.subspan(stride.begin, stride.size()));
      });
    }
  }
}

pb::Fingerprint ForComparison(const pb::Outcome& outcome) {
  pb::Fingerprint fingerprint = outcome.fingerprint();
  *fingerprint.mutable_groups() = outcome.groups();
  return fingerprint;
}

void Write(const Fingerprinter& fingerprinter, pb::Fingerprint& fingerprint) {
  fingerprint.set_checksum(fingerprinter.checksum());
  fingerprint.mutable_parts()->Assign(fingerprinter.parts().begin(), fingerprinter.parts().end());
  fingerprint.set_squares(fingerprinter.squares());
  fingerprint.mutable_projections()->Assign(fingerprinter.projections().begin(),
                                            fingerprinter.projections().end());
}

}  // namespace paceline
