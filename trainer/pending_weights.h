// Lets a forward pass begin while the last of its weights are still being updated or received.
//
// Any code may read any weight at any time, so it is the pages themselves that are held back. The
// first read of one faults, and the thread then waits there until the worker says that the page is
// final. There is one of these in a process, and it relies on the write guard's handler.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <span>

#include "core/base/range_set.h"
#include "trainer/channel.h"

namespace paceline::trainer {

class PendingWeights {
 public:
  // Keeps the reference.
  PendingWeights(Channel& channel, std::span<float> weights);
  PendingWeights(const PendingWeights&) = delete;
  PendingWeights& operator=(const PendingWeights&) = delete;
  ~PendingWeights();

  // For a task that has just come.
  void Hide(const RangeSet& floats);
  // Until this returns, nothing else may receive from the channel. Any thread may call it.
  void AwaitAll() { Await({0, weights_.size()}); }
  // Of those offsets in bytes from `memory`, which may be anywhere: all that are final, as soon as
  // there are any.
  RangeSet AwaitSome(const void* memory, const RangeSet& bytes);

 private:
  // Returns whether the access is to be tried again.
  static bool OnFault(std::byte* address);
  void Await(Range floats);
  // Takes the worker's next word. Needs the lock.
  void Receive();
  void Protect(const RangeSet& floats, int access) const;

  Channel& channel_;
  std::span<float> weights_;
  std::atomic<uint64_t> hidings_ = 0;
  std::mutex mutex_;  // Guards the rest, and the channel while any is pending.
  RangeSet pending_;
  bool hidden_ = false;  // Or else the task waits for them all before it begins.
};

}  // namespace paceline::trainer
