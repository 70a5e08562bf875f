// Tells a process that is slow on a busy machine from one that is slow by itself, or frozen.
#pragma once

#include <sys/types.h>

#include "core/base/types.h"

namespace paceline {

class StarvationGauge {
 public:
  StarvationGauge(pid_t process, Time now) : process_(process), sampled_(now) {}

  // Whether its first thread has lately spent most of its time waiting for a processor. It asks the
  // kernel at most once a second.
  bool IsStarved(Time now);
  // Whether it was stopped each of the last few times that the kernel was asked.
  bool IsFrozen(Time now);

 private:
  void MaybeSample(Time now);

  pid_t process_;
  Time sampled_;
  Duration waited_{};
  int samples_left_ = 0;  // In which it still counts as starved.
  int stopped_samples_ = 0;
};

}  // namespace paceline
