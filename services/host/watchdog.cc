#include "services/host/watchdog.h"

#include <fmt/core.h>

#include <algorithm>
#include <condition_variable>
#include <utility>

#include "io/posix/event_loop.h"

namespace paceline {

Watchdog::Watchdog(const TaskThread& tasks, Alarms alarms)
    : tasks_(tasks),
      alarms_(std::move(alarms)),
      due_(EventLoop::Now()),
      thread_([this](const std::stop_token& stop) { Watch(stop); }) {}

void Watchdog::Expect(Time due, const Timeouts& timeouts) {
  const std::scoped_lock lock(mutex_);
  due_ = due;
  timeouts_ = timeouts;
}

void Watchdog::Watch(const std::stop_token& stop) {
  std::condition_variable_any never;
  Time looked = EventLoop::Now();
  Time last_due{};
  uint64_t last_marks = 0;
  Duration loop_held{};
  Duration task_held{};
  std::string stuck;

  for (Time next = looked;;) {
    std::unique_lock lock(mutex_);
    if (never.wait_until(lock, stop, next, [&] { return stop.stop_requested(); })) return;
    const Time due = due_;
    const Timeouts timeouts = timeouts_;
    lock.unlock();

    const Time now = EventLoop::Now();
    const Duration passed = std::min(now - std::exchange(looked, now), timeouts.heartbeat);
    const Time late_at = due + timeouts.probe / 2;
    const bool late = now >= late_at;
    const bool turned = std::exchange(last_due, due) != due;
    const TaskThread::Progress task = tasks_.progress();
    const bool worked = std::exchange(last_marks, task.marks) != task.marks;
    task_held = !task.busy || worked ? Duration() : task_held + passed;
    loop_held = !late || turned || task.awaited ? Duration() : loop_held + passed;

    const std::string what =
        std::max(loop_held, task_held) < timeouts.stuck
            ? ""
            : fmt::format("its {} has made no progress for {:g} seconds",
                          task_held >= timeouts.stuck ? "background task" : "event loop",
                          ToSeconds(timeouts.stuck));
    if (std::exchange(stuck, what) != what) alarms_.on_stuck(stuck);
    if (late && stuck.empty() && alarms_.vouch) alarms_.vouch(timeouts, stop);
    next = late ? now + timeouts.probe / 2 : std::min(late_at, now + timeouts.probe / 2);
  }
}

}  // namespace paceline
