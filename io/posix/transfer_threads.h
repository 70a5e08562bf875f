// The threads that run a process's transfers: as many as are under way at once.
#pragma once

#include <condition_variable>
#include <cstddef>
#include <deque>
#include <functional>
#include <mutex>
#include <stop_token>
#include <thread>
#include <utility>
#include <vector>

namespace paceline {

// Destroying it waits for the work that has begun.
class TransferThreads {
 public:
  // `on_done` is called on the thread after each transfer.
  explicit TransferThreads(std::function<void()> on_done) : on_done_(std::move(on_done)) {}

  void Submit(std::function<void()> work);

 private:
  void Run(const std::stop_token& stop);

  std::function<void()> on_done_;
  std::mutex mutex_;
  std::condition_variable_any submitted_;
  // Guarded by mutex_.
  std::deque<std::function<void()>> queue_;
  size_t unfinished_ = 0;

  std::vector<std::jthread> threads_;
};

}  // namespace paceline
