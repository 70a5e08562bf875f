// The thread that runs a process's background tasks, one at a time and in order.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>

#include "core/runtime/node.h"

namespace paceline {

class TaskThread {
 public:
  struct Progress {
    uint64_t marks = 0;  // Grows whenever a task begins or counts work.
    bool busy = false;
    bool awaited = false;  // A task's owner is blocked by the thread.
  };

  // `on_done` is called on the thread after each task.
  explicit TaskThread(std::function<void()> on_done);

  // The task must not outlive the thread. What its work throws is thrown again by its done().
  std::unique_ptr<BackgroundTask> Submit(std::function<void()> work);

  // Any thread may call these. They take no lock, since a thread that is stuck may hold it.
  [[nodiscard]] uint64_t work_bytes() const { return work_bytes_; }
  [[nodiscard]] Progress progress() const;

 private:
  class Task;

  void Run(const std::stop_token& stop);

  std::function<void()> on_done_;
  std::atomic<uint64_t> work_bytes_ = 0;
  std::atomic<uint64_t> begun_ = 0;
  std::atomic<uint64_t> unfinished_ = 0;
  std::atomic<bool> awaited_ = false;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  // Guarded by mutex_.
  std::deque<Task*> queue_;
  Task* running_ = nullptr;

  std::jthread thread_;
};

}  // namespace paceline
