#include "io/posix/task_thread.h"

#include <pthread.h>

#include <exception>
#include <utility>

#include "core/runtime/work.h"

namespace paceline {

class TaskThread::Task final : public BackgroundTask {
 public:
  Task(TaskThread& thread, std::function<void()> work) : thread_(thread), work_(std::move(work)) {}
  Task(const Task&) = delete;
  Task& operator=(const Task&) = delete;
  ~Task() override {
    thread_.awaited_ = true;
    std::unique_lock lock(thread_.mutex_);
    thread_.unfinished_ -= std::erase(thread_.queue_, this);
    thread_.changed_.wait(lock, [this] { return thread_.running_ != this; });
    thread_.awaited_ = false;
  }

  [[nodiscard]] bool done() const override {
    if (!done_) return false;
    if (error_) std::rethrow_exception(error_);
    return true;
  }

  void Run() {
    try {
      work_();
    } catch (...) {
      error_ = std::current_exception();
    }
    done_ = true;
  }

 private:
  TaskThread& thread_;
  std::function<void()> work_;  // Is destroyed by the owner, with all that it has captured.
  std::exception_ptr error_;
  std::atomic<bool> done_ = false;
};

TaskThread::TaskThread(std::function<void()> on_done)
    : on_done_(std::move(on_done)), thread_([this](const std::stop_token& stop) { Run(stop); }) {}

std::unique_ptr<BackgroundTask> TaskThread::Submit(std::function<void()> work) {
  auto task = std::make_unique<Task>(*this, std::move(work));
  ++unfinished_;
  const std::scoped_lock lock(mutex_);
  queue_.push_back(task.get());
  changed_.notify_all();
  return task;
}

TaskThread::Progress TaskThread::progress() const {
  const bool awaited = awaited_;
  return {begun_ + work_bytes_, unfinished_ > 0 || awaited, awaited};
}

void TaskThread::Run(const std::stop_token& stop) {
  pthread_setname_np(pthread_self(), "paceline-tasks");
  const ScopedWorkCount counting(work_bytes_);
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [this] { return !queue_.empty(); })) {
    Task* task = running_ = queue_.front();
    queue_.pop_front();
    ++begun_;
    lock.unlock();
    task->Run();
    lock.lock();
    running_ = nullptr;
    changed_.notify_all();
    on_done_();
    --unfinished_;
  }
}

}  // namespace paceline
