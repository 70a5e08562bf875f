#include "core/commit/dispatcher.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <deque>
#include <map>
#include <set>
#include <vector>

namespace paceline {
namespace {

using std::chrono::milliseconds;
using Queues = std::map<uint32_t, std::vector<uint32_t>>;

constexpr Duration kPace = milliseconds(50);
constexpr Duration kFrozen = std::chrono::hours(1);

// Trainers that work through their queues at fixed paces, over a network without delay.
class Crew {
 public:
  explicit Crew(const std::vector<Duration>& paces) {
    for (uint32_t i = 0; i < paces.size(); ++i) Join(i, paces[i]);
  }

  void Join(uint32_t index, Duration pace) {
    trainers_[index].pace = pace;
    Report(index);
  }
  void Kill(uint32_t index) {
    trainers_.erase(index);
    dispatcher_.Remove({index});
  }
  void SetPace(uint32_t index, Duration pace) { trainers_.at(index).pace = pace; }

  Queues Open(uint32_t micro_batches) {
    ++step_;
    missing_.clear();
    for (uint32_t i = 0; i < micro_batches; ++i) missing_.insert(i);
    dispatcher_.Open(micro_batches, now_);
    for (auto& [index, trainer] : trainers_) {
      trainer.queue.clear();
      Report(index);
    }
    return Deal();
  }

  Queues Deal() {
    Queues queues;
    for (const auto& [id, number, micro_batches] : dispatcher_.Deal(now_)) {
      Trainer& trainer = trainers_.at(id.index);
      queues[id.index].assign(micro_batches.begin(), micro_batches.end());
      trainer.assignment = number;
      trainer.queue.clear();
      for (const uint32_t micro_batch : micro_batches) {
        if (!trainer.begun.contains({step_, micro_batch})) trainer.queue.push_back(micro_batch);
      }
      StartNext(id.index);
    }
    return queues;
  }

  // Runs the open step to its end, and returns how long that took.
  Duration Finish() {
    const Time start = now_;
    while (!missing_.empty()) {
      Time next = dispatcher_.NextDeal(now_);
      for (const auto& [index, trainer] : trainers_) next = std::min(next, trainer.done_at);
      if (next == kNever) return Duration::max();
      now_ = next;
      for (auto& [index, trainer] : trainers_) {
        if (trainer.done_at != now_) continue;
        const uint64_t step = trainer.begun.rbegin()->first;
        if (step == step_ && missing_.erase(trainer.current) > 0) {
          dispatcher_.OnArrived(MicroBatch{trainer.current});
        }
        trainer.done_at = kNever;
        trainer.measured = trainer.pace;
        StartNext(index);
      }
      if (!missing_.empty()) Deal();
    }
    return now_ - start;
  }

  // Returns how long the last of them took.
  Duration Run(int steps, uint32_t micro_batches) {
    Duration took{};
    for (int i = 0; i < steps; ++i) {
      Open(micro_batches);
      took = Finish();
    }
    return took;
  }

  Dispatcher& dispatcher() { return dispatcher_; }

 private:
  struct Trainer {
    Duration pace{};
    Duration measured{};
    uint64_t assignment = 0;
    std::deque<uint32_t> queue;
    std::set<std::pair<uint64_t, uint32_t>> begun;  // Steps and micro-batches.
    uint32_t current = 0;
    Time done_at = kNever;
  };

  void StartNext(uint32_t index) {
    Trainer& trainer = trainers_.at(index);
    if (trainer.done_at == kNever && !trainer.queue.empty()) {
      trainer.current = trainer.queue.front();
      trainer.queue.pop_front();
      trainer.begun.emplace(step_, trainer.current);
      trainer.done_at = now_ + trainer.pace;
    }
    Report(index);
  }

  void Report(uint32_t index) {
    const Trainer& trainer = trainers_.at(index);
    const uint32_t left = trainer.queue.size() + (trainer.done_at == kNever ? 0 : 1);
    dispatcher_.Update({index}, {trainer.assignment, left, trainer.measured}, now_);
  }

  Dispatcher dispatcher_;
  std::map<uint32_t, Trainer> trainers_;
  std::set<uint32_t> missing_;
  uint64_t step_ = 0;
  Time now_{};
};

TEST(DispatcherTest, EqualTrainersGetTheSameRunsAtEveryStep) {
  Crew crew({kPace, kPace, kPace});
  for (int step = 0; step < 5; ++step) {
    EXPECT_EQ(crew.Open(7), (Queues{{0, {0, 1, 6}}, {1, {2, 3}}, {2, {4, 5}}}));
    EXPECT_EQ(crew.Finish(), 3 * kPace);
  }
}

TEST(DispatcherTest, ALoneTrainerComputesEverything) {
  Crew crew({kPace});
  EXPECT_EQ(crew.Run(3, 4), 4 * kPace);
}

TEST(DispatcherTest, ADeadTrainersWorkGoesToTheSurvivorsWithoutAWait) {
  Crew crew({kPace, kPace, kPace});
  crew.Run(3, 6);
  crew.Open(6);
  crew.Kill(1);
  EXPECT_EQ(crew.Finish(), 3 * kPace);
}

TEST(DispatcherTest, AStepWithoutTrainersSaysSoAndGoesOnWhenOneJoins) {
  Crew crew({});
  EXPECT_TRUE(crew.Open(2).empty());
  EXPECT_EQ(crew.dispatcher().Awaited(), "a worker with a running trainer");
  crew.Join(4, kPace);
  EXPECT_EQ(crew.Deal(), (Queues{{4, {0, 1}}}));
  crew.dispatcher().OnArrived(MicroBatch{0});
  EXPECT_EQ(crew.dispatcher().Awaited(), "micro-batch 1 (trainer-4 is computing it)");
}

TEST(DispatcherTest, SpareTrainersComputeCopies) {
  Crew crew({kPace, kPace, kPace});
  crew.SetPace(0, kFrozen);
  EXPECT_EQ(crew.Open(2), (Queues{{0, {0}}, {1, {1}}, {2, {0}}}));
  EXPECT_EQ(crew.Finish(), kPace);
}

TEST(DispatcherTest, ASlowTrainerAmongSparesCostsAlmostNothing) {
  for (uint32_t slow = 0; slow < 5; ++slow) {
    Crew crew(std::vector(5, kPace));
    crew.SetPace(slow, 10 * kPace);
    crew.Run(1, 4);
    for (int step = 0; step < 40; ++step) ASSERT_EQ(crew.Run(1, 4), kPace) << "trainer " << slow;
  }
}

TEST(DispatcherTest, ASlowTrainerGetsASmallerShare) {
  Crew crew({3 * kPace, kPace});
  crew.Run(3, 8);
  EXPECT_EQ(crew.Open(8), (Queues{{0, {4, 5}}, {1, {0, 1, 2, 3, 6, 7}}}));
  EXPECT_EQ(crew.Finish(), 6 * kPace);
}

TEST(DispatcherTest, ATrainerThatRecoversGetsItsShareBack) {
  Crew crew({10 * kPace, kPace});
  EXPECT_EQ(crew.Run(20, 2), 2 * kPace);
  crew.SetPace(0, kPace);
  EXPECT_EQ(crew.Run(20, 2), kPace);
}

TEST(DispatcherTest, AFrozenTrainerDelaysOneStepAndIsThenLeftOut) {
  Crew crew(std::vector(4, kPace));
  crew.Run(5, 4);
  crew.SetPace(2, kFrozen);
  EXPECT_LE(crew.Run(1, 4), 3 * kPace);
  EXPECT_EQ(crew.Open(4).count(2), 0);
  EXPECT_EQ(crew.Finish(), 2 * kPace);
}

TEST(DispatcherTest, AJoinerTakesOverTheEndOfALongQueue) {
  Crew crew({kPace});
  crew.Run(2, 8);
  crew.Open(8);
  crew.Join(1, kPace);
  const Queues queues = crew.Deal();
  EXPECT_THAT(queues.at(0), testing::ElementsAre(0, 1, 2, 3));
  EXPECT_THAT(queues.at(1), testing::UnorderedElementsAre(4, 5, 6, 7));
  EXPECT_EQ(crew.Finish(), 4 * kPace);
}

TEST(DispatcherTest, OnlyStepsThatEndedSayWhenAMicroBatchIsLate) {
  Dispatcher dispatcher;
  const Duration at_first = dispatcher.patience();
  dispatcher.Update({0}, {}, Time());
  dispatcher.Open(1, Time());
  ASSERT_EQ(dispatcher.Deal(Time()).size(), 1);

  const Time later = Time() + kFrozen;
  dispatcher.Reopen(later);
  EXPECT_EQ(dispatcher.patience(), at_first);

  dispatcher.Update({0}, {.assignment = 1}, later);
  ASSERT_EQ(dispatcher.Deal(later).size(), 1);
  dispatcher.Open(1, later + kPace);
  EXPECT_LE(dispatcher.patience(), 2 * kPace);
}

TEST(DispatcherTest, AReportFromBeforeTheLastAssignmentDoesNotMakeATrainerIdle) {
  Dispatcher dispatcher;
  dispatcher.Update({0}, {}, Time());
  dispatcher.Open(1, Time());
  ASSERT_EQ(dispatcher.Deal(Time()).size(), 1);
  dispatcher.Update({0}, {}, Time());
  dispatcher.Open(1, Time());
  EXPECT_TRUE(dispatcher.Deal(Time()).empty());
  dispatcher.Update({0}, {.assignment = 1}, Time());
  EXPECT_EQ(dispatcher.Deal(Time()).size(), 1);
}

}  // namespace
}  // namespace paceline
