#include "core/runtime/background.h"

#include <gtest/gtest.h>

#include <atomic>
#include <vector>

#include "core/runtime/work.h"
#include "core/testing/heap.h"

namespace paceline {
namespace {

TEST(BackgroundTest, SmallWorkIsDoneOnTheSpot) {
  Heap env;
  Background<int> background(env);
  EXPECT_EQ(background.Await(1, [] { return 7; }), 7);
  EXPECT_FALSE(background.busy());
}

TEST(BackgroundTest, WorkThatIsAwaitedAgainAndAgainRunsOnce) {
  Heap env;
  env.HoldTasks();
  Background<int> background(env);
  int runs = 0;
  const auto work = [&] { return ++runs; };
  EXPECT_EQ(background.Await(1, work), std::nullopt);
  EXPECT_EQ(background.Await(1, work), std::nullopt);
  EXPECT_TRUE(background.running());

  env.RunTasks();
  EXPECT_TRUE(background.busy() && !background.running());
  EXPECT_EQ(background.Await(1, work), 1);
  EXPECT_EQ(background.Take(), std::nullopt);
}

TEST(WorkTest, StridesCoverARangeOnceAndAreCounted) {
  constexpr uint64_t kStride = kStrideBytes / sizeof(float);
  std::atomic<uint64_t> counted = 0;
  std::vector<Range> strides;
  {
    const ScopedWorkCount counting(counted);
    ForEachStride({5, kStride + 9}, [&](Range stride) { strides.push_back(stride); });
  }
  CountWork(1);
  EXPECT_EQ(strides, (std::vector<Range>{{5, kStride + 5}, {kStride + 5, kStride + 9}}));
  EXPECT_EQ(counted, (kStride + 4) * sizeof(float));
}

}  // namespace
}  // namespace paceline
