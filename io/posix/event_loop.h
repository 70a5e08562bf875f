// Waits for descriptors, signals and other threads, and calls their handlers on one thread.
// Everything but Mailbox::Post() belongs to that thread.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "core/base/types.h"
#include "io/posix/fd.h"

namespace paceline {

class EventLoop {
 public:
  EventLoop();

  // Handles what is ready, waiting until `deadline` at most for there to be something.
  // `on_wake` is called when that wait is over.
  void RunOnce(
      Time deadline, const std::function<void()>& on_wake = [] {});

  static Time Now() { return std::chrono::steady_clock::now(); }

 private:
  friend class Watch;

  Fd epoll_;
  uint64_t last_id_ = 0;
  std::unordered_map<uint64_t, std::shared_ptr<std::function<void(uint32_t)>>> handlers_;
};

// Calls `handler` with epoll's events for as long as it exists. It may be destroyed by its own
// handler, and must be destroyed before the descriptor is closed.
class Watch {
 public:
  Watch(EventLoop& loop, int fd, std::function<void(uint32_t events)> handler);
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;
  ~Watch();

  // EPOLLIN at first.
  void SetEvents(uint32_t events);

 private:
  EventLoop& loop_;
  int fd_;
  uint64_t id_;
  uint32_t events_;
};

// Work for the loop's thread, from any thread. What is left at the end is dropped.
class Mailbox {
 public:
  explicit Mailbox(EventLoop& loop);

  void Post(std::function<void()> work);

 private:
  void Drain();

  Fd wake_;
  Watch watch_;
  std::mutex mutex_;
  std::vector<std::function<void()>> queue_;  // Guarded by mutex_.
};

// Calls `handler` for each SIGINT, SIGTERM and, unless that is ignored as under nohup, SIGHUP. Make
// it before any thread starts, since it blocks those signals and new threads inherit that.
class TerminationSignals {
 public:
  TerminationSignals(EventLoop& loop, std::function<void(int signal)> handler);

 private:
  Fd signals_;
  Watch watch_;
};

}  // namespace paceline
