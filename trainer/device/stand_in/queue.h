// A stream of the stand-in device: work that runs in order, on a thread of its own.
// It may be called from any thread.
#pragma once

#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <random>
#include <span>
#include <thread>
#include <vector>

namespace paceline::device::stand_in {

class Queue {
 public:
  struct Work {
    std::function<void()> run;
    std::vector<const void*> uses;  // An address in each array that it touches.
  };

  // With a seed, it pauses for up to a millisecond before some of the work.
  explicit Queue(std::optional<uint64_t> seed);
  // Finishes all work first.
  ~Queue();

  void Put(Work work);
  // Stands for all that has been put so far.
  [[nodiscard]] uint64_t Mark();
  [[nodiscard]] bool HasReached(uint64_t mark);
  void WaitFor(uint64_t mark);
  // For how long it has been empty between one piece of work and the next, in all.
  [[nodiscard]] std::chrono::nanoseconds IdleTime();
  // Whether unfinished work touches this memory.
  [[nodiscard]] bool Uses(std::span<const std::byte> memory);

 private:
  void Serve();

  std::optional<std::mt19937_64> delays_;
  std::mutex mutex_;  // Guards the rest.
  std::condition_variable changed_;
  std::deque<Work> unfinished_;
  uint64_t finished_ = 0;
  std::chrono::steady_clock::time_point last_finish_;
  std::chrono::nanoseconds idle_time_{};
  bool closing_ = false;
  std::thread thread_;  // From the first work on.
};

}  // namespace paceline::device::stand_in
