// Keeps work whose cost grows with the model off the event loop, so that a busy process still
// answers.
#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>
#include <variant>

#include "core/runtime/meter.h"
#include "core/runtime/node.h"

namespace paceline {

// As the size of work that may wait for a disk, and so never runs on the loop.
inline constexpr uint64_t kMayBlock = std::numeric_limits<uint64_t>::max();

// One background task at a time, and its result. The node is advanced when a task has ended, and
// then asks for the result, so nothing is called back.
//
// Until the result is taken, the loop must not write what the work reads, nor touch what it writes.
// Destroying this waits for work that has begun: declare it after whatever that work uses.
template <typename Result = std::monostate>
class Background {
 public:
  // The process is in `phase`, if one is given, for as long as this is busy.
  explicit Background(Environment& env, std::optional<Phase> phase = std::nullopt)
      : env_(&env), phase_(phase) {}
  Background(Background&&) noexcept = default;
  Background& operator=(Background&&) = delete;

  // Needs !busy(). Work on few `bytes` is done on the spot, which is quicker than waking a thread.
  template <typename Work>
  void Start(uint64_t bytes, Work work) {
    if (phase_) hold_ = env_->meter().Enter(*phase_);
    if (bytes != kMayBlock && bytes <= env_->loop_bytes()) {
      *result_ = Run(work);
      return;
    }
    task_ = env_->Submit(
        [result = result_.get(), work = std::move(work)]() mutable { *result = Run(work); });
  }

  // Returns the result once, when the work has ended.
  std::optional<Result> Take() {
    if (running()) return std::nullopt;
    task_.reset();
    hold_.reset();
    return std::exchange(*result_, std::nullopt);
  }

  // Starts the work unless it is under way. Call again until there is a result.
  template <typename Work>
  std::optional<Result> Await(uint64_t bytes, Work work) {
    if (!busy()) Start(bytes, std::move(work));
    return Take();
  }

  [[nodiscard]] bool running() const { return task_ && !task_->done(); }
  // It has work whose result has yet to be taken.
  [[nodiscard]] bool busy() const { return task_ || result_->has_value(); }

 private:
  template <typename Work>
  static Result Run(Work& work) {
    if constexpr (std::is_void_v<std::invoke_result_t<Work&>>) {
      work();
      return {};
    } else {
      return work();
    }
  }

  Environment* env_;
  std::optional<Phase> phase_;
  Meter::Hold hold_;
  // On the heap, so that this can be moved while its work runs.
  std::unique_ptr<std::optional<Result>> result_ = std::make_unique<std::optional<Result>>();
  std::unique_ptr<BackgroundTask> task_;
};

}  // namespace paceline
