// The parts of a forecast that are not the memory of a host.
#pragma once

#include "tools/planning/forecast.h"

namespace paceline {

// Of each trainer's GPU. It has room for a whole step, since a survivor may be left with that.
pb::Footprint::Parts DeviceNeedOf(const Prospect& prospect);

pb::DiskNeed DiskNeedOf(const Prospect& prospect);

}  // namespace paceline
