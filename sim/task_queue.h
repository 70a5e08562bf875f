// A simulated process's background tasks. They take time by the bytes that they count, and their
// work takes effect at some moment within that time, so a node that meddles too early is found out.
#pragma once

#include <deque>
#include <functional>
#include <memory>

#include "core/runtime/node.h"
#include "sim/world.h"

namespace paceline::sim {

class Process;

class TaskQueue {
 public:
  TaskQueue(World& world, Process& process) : world_(world), process_(process) {}

  std::unique_ptr<BackgroundTask> Submit(std::function<void()> work);
  void SubmitTransfer(std::function<void()> work);
  [[nodiscard]] uint64_t work_bytes() const { return work_bytes_; }

 private:
  struct State {
    std::function<void()> work;  // Null once its owner has dropped it.
    bool done = false;
    Time ends{};  // Is known once the work has taken effect.
  };
  class Handle;

  void BeginNext();
  void Run(Time began);
  void End();
  // Runs the action at that time, or once the process has thawed.
  void At(Time time, const std::function<void()>& action);

  World& world_;
  Process& process_;
  std::deque<std::shared_ptr<State>> queue_;  // The first is under way.
  uint64_t work_bytes_ = 0;
};

}  // namespace paceline::sim
