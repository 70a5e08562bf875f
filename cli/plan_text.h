// What `paceline plan` shows to people.
#pragma once

#include <string>

#include "proto/planning.pb.h"

namespace paceline {

std::string PlanText(const pb::Preview& preview);

}  // namespace paceline
