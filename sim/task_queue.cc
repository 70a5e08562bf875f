#include "sim/task_queue.h"

#include <algorithm>
#include <utility>

#include "core/runtime/work.h"
#include "sim/process.h"

namespace paceline::sim {
namespace {

// Tables and carried state may be hundreds of times the dense model, by which work is timed.
constexpr Duration kLongestTask = 8s;

}  // namespace

class TaskQueue::Handle final : public BackgroundTask {
 public:
  Handle(Process& process, std::shared_ptr<State> state)
      : process_(process), state_(std::move(state)) {}
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  ~Handle() override {
    state_->work = nullptr;
    if (process_.alive() && state_->ends > process_.Now()) process_.HoldLoopUntil(state_->ends);
  }

  [[nodiscard]] bool done() const override { return state_->done; }

 private:
  Process& process_;
  std::shared_ptr<State> state_;
};

std::unique_ptr<BackgroundTask> TaskQueue::Submit(std::function<void()> work) {
  const auto state = queue_.emplace_back(std::make_shared<State>(State{std::move(work)}));
  if (queue_.size() == 1) BeginNext();
  return std::make_unique<Handle>(process_, state);
}

void TaskQueue::SubmitTransfer(std::function<void()> work) {
  At(world_.now() + world_.random().Lapse(5us, 50ms), [this, work = std::move(work)] {
    work();
    process_.Post([] {});
  });
}

void TaskQueue::BeginNext() {
  const Time now = world_.now();
  const Duration delay = world_.random().Lapse(5us, 50us + world_.pace().pass / 4);
  At(now + delay, [this, now] { Run(now); });
}

void TaskQueue::Run(Time began) {
  State& task = *queue_.front();
  std::atomic<uint64_t> bytes = 0;
  if (task.work) {
    const ScopedWorkCount counting(bytes);
    task.work();
    world_.Count("background tasks");
  }
  work_bytes_ += bytes;
  task.ends = began + std::min(world_.pace().TimeFor(bytes), kLongestTask);
  At(task.ends, [this] { End(); });
}

void TaskQueue::End() {
  queue_.front()->done = true;
  queue_.pop_front();
  process_.Post([] {});
  if (!queue_.empty()) BeginNext();
}

void TaskQueue::At(Time time, const std::function<void()>& action) {
  world_.At(time, [this, action] {
    if (!process_.alive()) return;
    process_.frozen() ? At(process_.frozen_until(), action) : action();
  });
}

}  // namespace paceline::sim
