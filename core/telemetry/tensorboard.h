// The records of a TensorBoard event file, as bytes to append to one.
#pragma once

#include <string>

#include "core/base/types.h"
#include "core/model/logged.h"

namespace paceline::tensorboard {

// Opens a file.
std::string Header(double time);
// Readers forget what they have from this step on.
std::string Restart(double time, Step first);
// Under `result/`.
std::string Results(double time, Step step, const Logged& values);
// The loss, what else was logged, and under `paceline/` the rate and the gradient's norm.
std::string Scalars(const pb::StepRecord& record);

}  // namespace paceline::tensorboard
