#include "core/spec/job_rules.h"

namespace paceline::spec {

void CheckAvailable(Problems& problems) {
  if (problems.IsGiven("spec.profile")) {
    problems.Add("spec.profile",
                 "is not available in this version; steps.jsonl has the time of each step");
  }
}

}  // namespace paceline::spec
