// Work that waits for a store across a network, for as long as that takes.
#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <utility>

#include "core/runtime/node.h"

namespace paceline {

// One transfer at a time, and its result. Unlike a background task, it holds up no other work, and
// destroying this does not wait for it. So the work must own all that it uses.
template <typename Result>
class Transfer {
 public:
  explicit Transfer(Environment& env) : env_(env) {}

  // Needs !busy().
  template <typename Work>
  void Start(Work work) {
    outcome_ = std::make_shared<Outcome>();
    env_.SubmitTransfer([outcome = outcome_, work = std::move(work)]() mutable {
      outcome->result = work();
      outcome->done = true;
    });
  }

  // Returns the result once, when the work has ended.
  std::optional<Result> Take() {
    if (!outcome_ || !outcome_->done) return std::nullopt;
    return std::move(std::exchange(outcome_, nullptr)->result);
  }

  // It has work whose result has yet to be taken.
  [[nodiscard]] bool busy() const { return outcome_ != nullptr; }

 private:
  struct Outcome {
    std::optional<Result> result;
    std::atomic<bool> done = false;
  };

  Environment& env_;
  std::shared_ptr<Outcome> outcome_;
};

}  // namespace paceline
