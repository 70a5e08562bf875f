// Which steps a job checks, and when two computations of a micro-batch agree.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "core/base/types.h"
#include "core/model/fingerprint.h"
#include "core/model/layout.h"
#include "proto/protocol.pb.h"

namespace paceline {

bool HasChecks(const pb::JobSpec& spec);

// Whether all micro-batches of that step are computed twice, whatever they turn out to be. Those
// are the first steps, each loop's last, all of an inquiry, and `check.fraction` of the rest.
bool IsCheckedStep(const pb::Plan& plan, Step step);

bool IsQuarantined(const pb::Plan& plan, uint32_t worker, std::string_view node);

// Whether a step's gradient is far larger than those before it, or not finite.
bool IsJump(double norm, double usual_norm);
// As in pb::Decision, after a step with that norm.
double NextUsualNorm(double norm, double usual_norm);

enum class Likeness : uint8_t {
  kSame,
  kRounding,  // They differ no more than their platforms or their kernels explain.
  kDifferent,
};
Likeness Compare(const pb::Fingerprint& a, const pb::Fingerprint& b, bool on_gpu);
// Why those two may differ by rounding, as a clause.
std::string WhyInexact(const pb::Fingerprint& a, const pb::Fingerprint& b);
// "the gradient of fc.weight and 3 more tensors", or "its weight" if no tensor differs.
std::string DifferingTensors(const pb::Fingerprint& a, const pb::Fingerprint& b,
                             const pb::Declaration& declaration);

// Adds the tensors that the outcome has in that flat array.
void AddDense(const pb::Declaration& declaration, const pb::Outcome& outcome, const float* dense,
              Fingerprinter& fingerprinter);
// Its fingerprint, with its hyperparameters.
pb::Fingerprint ForComparison(const pb::Outcome& outcome);
// Sets the numbers, and leaves the rest as it is.
void Write(const Fingerprinter& fingerprinter, pb::Fingerprint& fingerprint);

}  // namespace paceline
