#include "trainer/device/stand_in/queue.h"

#include <algorithm>
#include <chrono>
#include <utility>

namespace paceline::device::stand_in {

Queue::Queue(std::optional<uint64_t> seed) {
  if (seed) delays_.emplace(*seed);
}

Queue::~Queue() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  changed_.notify_all();
  if (thread_.joinable()) thread_.join();
}

void Queue::Put(Work work) {
  const std::lock_guard lock(mutex_);
  if (unfinished_.empty() && finished_ > 0) {
    idle_time_ += std::chrono::steady_clock::now() - last_finish_;
  }
  unfinished_.push_back(std::move(work));
  if (!thread_.joinable()) thread_ = std::thread([this] { Serve(); });
  changed_.notify_all();
}

uint64_t Queue::Mark() {
  const std::lock_guard lock(mutex_);
  return finished_ + unfinished_.size();
}

bool Queue::HasReached(uint64_t mark) {
  const std::lock_guard lock(mutex_);
  return finished_ >= mark;
}

void Queue::WaitFor(uint64_t mark) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return finished_ >= mark; });
}

std::chrono::nanoseconds Queue::IdleTime() {
  const std::lock_guard lock(mutex_);
  return idle_time_;
}

bool Queue::Uses(std::span<const std::byte> memory) {
  const auto is_within = [&](const void* address) {
    return reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(memory.data()) <
           memory.size();
  };
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(
      unfinished_, [&](const Work& work) { return std::ranges::any_of(work.uses, is_within); });
}

void Queue::Serve() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return closing_ || !unfinished_.empty(); });
    if (unfinished_.empty()) return;
    const Work& work = unfinished_.front();
    lock.unlock();
    if (delays_ && (*delays_)() % 4 == 0) {
      std::this_thread::sleep_for(std::chrono::microseconds((*delays_)() % 1000));
    }
    work.run();
    lock.lock();
    unfinished_.pop_front();
    ++finished_;
    last_finish_ = std::chrono::steady_clock::now();
    changed_.notify_all();
  }
}

}  // namespace paceline::device::stand_in
