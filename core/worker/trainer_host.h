// How a worker starts and ends its trainers' processes.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "core/runtime/node.h"

namespace paceline {

struct TrainerExit {
  int status = 0;   // Negative if a signal ended it.
  std::string how;  // "exited with status 1", and the end of its log.
};

class TrainerHost {
 public:
  virtual ~TrainerHost() = default;

  // Returns the link to the new process. Worker::OnTrainerExit() follows its last message, once
  // neither it nor a child of it can write to memory any more.
  virtual absl::StatusOr<LinkId> Start(uint32_t index, const pb::JobSpec& spec) = 0;
  virtual void Kill(LinkId trainer) = 0;
  // Whether it has lately spent most of its time waiting for a processor.
  virtual bool IsStarved(LinkId trainer) = 0;
  // Whether it has been stopped for a while, as by SIGSTOP.
  virtual bool IsFrozen(LinkId trainer) = 0;

  // Times this machine, for a few milliseconds.
  virtual pb::Costs MeasureCosts() = 0;
};

}  // namespace paceline
