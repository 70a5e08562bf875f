// Finds what `kubectl apply` has silently taken out of a job.
//
// In a job file, `cosine:` with no value chooses that decay. `kubectl apply` drops such a field
// before the API server's rules can refuse it, and only its annotation of the applied text has it.
#pragma once

#include <string>

#include "operator/kube/json.h"

namespace paceline::kube {

// The path of a choice that was applied with no value and that the job lacks, such as
// "spec.optimizer.schedule.cosine". Empty if there is none.
std::string DroppedChoice(const Json& job);

}  // namespace paceline::kube
