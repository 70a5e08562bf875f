#include "io/posix/transfer_threads.h"

#include <pthread.h>

namespace paceline {

void TransferThreads::Submit(std::function<void()> work) {
  const std::scoped_lock lock(mutex_);
  queue_.push_back(std::move(work));
  if (++unfinished_ > threads_.size()) {
    threads_.emplace_back([this](const std::stop_token& stop) { Run(stop); });
  }
  submitted_.notify_one();
}

void TransferThreads::Run(const std::stop_token& stop) {
  pthread_setname_np(pthread_self(), "paceline-io");
  std::unique_lock lock(mutex_);
  while (submitted_.wait(lock, stop, [this] { return !queue_.empty(); })) {
    std::function<void()> work = std::move(queue_.front());
    queue_.pop_front();
    lock.unlock();
    std::exchange(work, nullptr)();
    lock.lock();
    --unfinished_;
    on_done_();
  }
}

}  // namespace paceline
