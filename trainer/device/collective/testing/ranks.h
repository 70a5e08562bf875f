// Runs a test's body in several processes, each with a device from a device library. Where there
// are too few GPUs, the ranks share them.
//
// The test's own process never loads one, since CUDA does not survive a fork. An expectation that
// fails in any process fails the test.
#pragma once

#include <gtest/gtest.h>

#include <array>
#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "trainer/device/collective/collective.h"
#include "trainer/device/collective/testing/example.h"
#include "trainer/device/collective/testing/watched_device.h"

namespace paceline::device {

enum class Library { kStandIn, kGpu };

inline constexpr uint32_t kMostRanks = 8;
// For what should never run out, even on a crowded machine.
inline constexpr Duration kAges = std::chrono::seconds(100);

// Gives up after kAges.
bool Eventually(const std::function<bool()>& holds);
// Waits for all that is on the stream.
void Finish(Device& device, Stream stream);

// For SetUp(). With PACELINE_REQUIRE_GPU=1, having no GPU is a failure.
void SkipWithout(Library library);

// What the processes tell each other, in memory that they share.
struct Board {
  std::array<char, 1024> address;
  std::array<std::atomic<uint32_t>, 1024> arrivals;  // By meeting.
  std::array<ExactSum, kMostRanks> squares;
  std::array<bool, kMostRanks> finite;
  std::atomic<bool> fault;  // For tests to raise.
};

struct Answer {
  Reduced reduced;
  std::vector<float> mean;
};

// One process's part in a test.
class Rank {
 public:
  // What a test does before the reduction is asked for.
  using Backward = std::function<void(Collective&, const Operands&, Stream)>;

  Rank(Device& device, Board& shared, uint32_t rank, uint32_t ranks);

  void Declare(const std::vector<Range>& tensors);
  // All ranks of the new group call it.
  void JoinGroup(uint32_t rank, uint32_t ranks);
  // Waits for all ranks of the group.
  void Meet();

  // The gradients are still on their way to the device when the collective is called.
  Answer Reduce(const Example& example, const Backward& backward = nullptr);
  // All ranks call it. Each must have the right bits, and their squares must add up.
  void ReduceAndCheck(const Example& example, const Backward& backward = nullptr);
  void CheckSquares(const Reduced& reduced, const ExactSum& squares, bool finite);

  Board& board;
  WatchedDevice watched;  // As the collective uses it.
  Reduction reduction;
  std::function<bool()> goes_on = [] { return true; };

 private:
  Device& device_;
  Stream stream_;
  std::unique_ptr<Collective> collective_;
  uint32_t meetings_ = 0;
};

// Bit for bit, but any NaN will do for another.
testing::AssertionResult HasMeanOf(const Answer& answer, const Example& example);

// A process that stops itself is continued once all others have ended. Returns how many were ended
// by SIGKILL, and how many had stopped.
struct Casualties {
  int killed = 0;
  int stopped = 0;
};
Casualties RunRanks(Library library, uint32_t ranks, const std::function<void(Rank&)>& body,
                    const std::map<std::string, std::string>& environment = {});

}  // namespace paceline::device
