// One group's transport, and the thread that does its reductions, one after another.
//
// The thread keeps watch while the trainer's own computes, or is stuck behind a kernel that waits
// for a dead rank. And up to NCCL 2.26, a thread that has given up on a slow abort carries that
// state into its next communicator, so no thread serves two.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "core/base/types.h"
#include "trainer/device/collective/ready_buckets.h"
#include "trainer/device/collective/reduction.h"
#include "trainer/device/collective/script.h"
#include "trainer/device/collective/workspace.h"
#include "trainer/device/device.h"

namespace paceline::device {

// What another group may mend.
class Trouble : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// After any failure it has aborted, and all that it is asked ends in Trouble.
class Communicator {
 public:
  static constexpr Duration kBetweenQuestions = std::chrono::milliseconds(1);

  struct Early {
    std::vector<Reduction::Share> shares;  // With the weights that the ranks have announced.
    std::optional<Reduced> reduced;        // None if a rank has declined.
  };

  Communicator(Device& device, Workspace& workspace);
  ~Communicator();

  // The first connects.
  std::future<Reduced> Reduce(Reduction reduction, Operands operands);
  // Where there is a forecast, every rank calls one of these two, before any Reduce(). `preview`
  // is fulfilled once the workspace's event of that name stands for the mean, if it ever does.
  std::future<Early> ReduceEarly(Reduction expected, Operands operands, ReadyBuckets& ready,
                                 std::function<bool()> is_wanted, std::promise<void>& preview);
  void Decline(Reduction forecast);

  // Aborts, and waits for that. Returns what went wrong first, and in which phase.
  std::string CallOff(const std::string& cause);

 private:
  template <typename Job>
  auto Post(Job job);
  void Serve();

  // The rest runs on the thread.

  void Connect(const Reduction& reduction);
  // Fills in the other ranks' weights, and makes `order` the first rank's. Returns whether all take
  // part.
  bool Announce(Reduction& expected, std::vector<uint32_t>& order);
  Script Prepare(const Reduction& reduction, const Operands& operands,
                 std::span<const uint32_t> order);
  // Without `in_lockstep` it does not wait for the device, unless very much is queued.
  void Queue(const Script& script, ReadyBuckets* ready, bool in_lockstep);
  void QueuePreview(const Reduction& reduction, const PreviewArrays& arrays, ReadyBuckets& ready);
  Reduced Collect(const Script& script);
  void Launch(std::span<const kernels::gpu::Sum> sums);
  void Exchange(std::span<const Transfers> exchanges);
  void WaitForTransport();
  void WaitForStream();
  void WaitUntil(const std::function<bool()>& is_over);
  void Abort(const std::string& cause);

  Device& device_;
  Workspace& workspace_;

  std::unique_ptr<Transport> transport_;  // Null for a lone rank, and after trouble.
  const char* phase_ = "while preparing";
  std::function<bool()> is_wanted_;  // During an early reduction.
  Time next_question_{};
  size_t queued_exchanges_ = 0;
  std::string trouble_;

  std::mutex mutex_;  // Guards the jobs, and the cause until `called_off_` is set.
  std::condition_variable posted_;
  std::deque<std::function<void()>> jobs_;
  std::string cause_;
  std::atomic<bool> called_off_ = false;
  std::thread thread_;
};

}  // namespace paceline::device
