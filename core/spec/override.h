// Applies a `--set` to a job's tree before it is bound, so that both are checked by the same code,
// and a value that was replaced is never looked at.
#pragma once

#include "core/spec/job_spec.h"
#include "core/spec/problems.h"
#include "core/spec/yaml.h"

namespace paceline::spec {

// Returns the changed job or, after adding a problem, the same one. Nodes are never modified, so
// other aliases of a changed value keep theirs. `source` is the override's number (see Origin).
NodePtr ApplyOverride(const NodePtr& job, const Override& change, int source, Problems& problems);

}  // namespace paceline::spec
