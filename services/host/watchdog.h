// Watches a process's event loop and its background tasks, from a thread of its own.
//
// Being alive and making progress are two things. A loop that is late is vouched for with
// heartbeats, so that nobody gives a busy process up. Only one that has got nowhere for a long time
// is stuck, as is a task that counts no work. Time for which the whole process was frozen is
// nobody's fault here: its supervisor sees that.
#pragma once

#include <functional>
#include <mutex>
#include <stop_token>
#include <string>
#include <thread>

#include "core/runtime/timeouts.h"
#include "io/posix/task_thread.h"

namespace paceline {

class Watchdog {
 public:
  // Both are called on its thread.
  struct Alarms {
    // Twice in a probe's time, while the loop is late. It may block. May be empty.
    std::function<void(const Timeouts&, const std::stop_token&)> vouch;
    // When what is stuck changes. Empty text means nothing.
    std::function<void(const std::string&)> on_stuck;
  };

  Watchdog(const TaskThread& tasks, Alarms alarms);

  // The loop promises to call again by that time.
  void Expect(Time due, const Timeouts& timeouts);

 private:
  void Watch(const std::stop_token& stop);

  const TaskThread& tasks_;
  Alarms alarms_;
  std::mutex mutex_;
  // Guarded by mutex_.
  Time due_;
  Timeouts timeouts_;

  std::jthread thread_;
};

}  // namespace paceline
