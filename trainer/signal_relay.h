// Keeps a trainer that holds an optimizer's state alive until a checkpoint has that.
//
// Service managers and batch systems end a job by signalling all its processes at once. While one
// of these lives, SIGTERM and SIGHUP are passed on to the worker, which sees to the checkpoint and
// then ends its trainers. A signal that the program handles or ignores itself is left alone, and
// its forked children die of them as usual.
#pragma once

#include <sys/types.h>

namespace paceline::trainer {

class SignalRelay {
 public:
  explicit SignalRelay(pid_t worker);
  SignalRelay(const SignalRelay&) = delete;
  SignalRelay& operator=(const SignalRelay&) = delete;
  ~SignalRelay();
};

}  // namespace paceline::trainer
