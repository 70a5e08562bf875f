// An Environment for what needs only memory and a clock. It does all work on the spot, unless it is
// told to hold background tasks back.
#pragma once

#include <functional>
#include <limits>
#include <memory>
#include <stdexcept>
#include <utility>
#include <vector>

#include "core/runtime/meter.h"
#include "core/runtime/node.h"

namespace paceline {

class Heap : public Environment {
 public:
  void Wait(Duration duration) { now_ += duration; }
  // From now on, every background task waits for RunTasks().
  void HoldTasks() { loop_bytes_ = 0; }
  void RunTasks() {
    for (const std::weak_ptr<Work>& task : std::exchange(tasks_, {})) {
      if (const auto work = task.lock()) std::exchange(*work, nullptr)();
    }
  }

  [[nodiscard]] Time Now() const override { return now_; }
  [[nodiscard]] double UnixSeconds() const override { return 0; }
  LinkId Connect(const pb::Endpoints& /*peer*/, pb::Transport /*transport*/) override {
    return LinkId::kNone;
  }
  void Send(LinkId /*link*/, const pb::Message& /*message*/, Slice /*payload*/) override {}
  [[nodiscard]] bool SharesMemory(LinkId /*link*/) const override { return false; }
  void Close(LinkId /*link*/) override {}
  Slice Allocate(size_t bytes, Sharing /*sharing*/) override { return HeapSlice(bytes); }
  std::unique_ptr<BackgroundTask> Submit(std::function<void()> work) override {
    auto task = std::make_unique<HeldTask>(std::move(work));
    tasks_.push_back(task->work);
    return task;
  }
  [[nodiscard]] uint64_t loop_bytes() const override { return loop_bytes_; }
  [[nodiscard]] uint64_t work_bytes() const override { return 0; }
  void SubmitTransfer(std::function<void()> work) override { work(); }
  SharedFiles& shared_files() override { throw std::logic_error("there are no shared files"); }
  void Log(Severity /*severity*/, std::string_view /*text*/) override {}
  Meter& meter() override { return meter_; }
  void Exit(ExitStatus /*status*/) override {}

 private:
  using Work = std::function<void()>;
  struct HeldTask final : BackgroundTask {
    explicit HeldTask(Work held) : work(std::make_shared<Work>(std::move(held))) {}
    [[nodiscard]] bool done() const override { return *work == nullptr; }

    std::shared_ptr<Work> work;
  };

  Time now_{};
  uint64_t loop_bytes_ = std::numeric_limits<uint64_t>::max();
  std::vector<std::weak_ptr<Work>> tasks_;
  Meter meter_{*this};
};

}  // namespace paceline
