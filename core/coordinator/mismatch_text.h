// Puts a mismatch into words: what differed, and for a script what to write instead.
#pragma once

#include <string>

#include "proto/storage.pb.h"

namespace paceline {

// One sentence without its full stop.
std::string DescribeMismatch(const pb::Mismatch& mismatch, const pb::Declaration& declaration);

// Why the job fails for it. `before` are the findings that it was judged with.
std::string ExplainFailure(const pb::Mismatch& mismatch, const pb::Findings& before,
                           const pb::Plan& plan);

}  // namespace paceline
