#include "operator/control/work_queue.h"

#include <gtest/gtest.h>

#include <atomic>
#include <thread>

#include "operator/kube/client.h"

namespace paceline::kube {
namespace {

TEST(WorkQueueTest, HoldsAJobOnceAtItsEarliestTime) {
  WorkQueue queue;
  queue.Add({"ns", "later"}, Now() + std::chrono::hours(1));
  queue.Add({"ns", "a"}, Now() + std::chrono::hours(2));
  for (const char* name : {"a", "b", "a"}) queue.Add({"ns", name});
  EXPECT_EQ(queue.backlog(), 2);
  EXPECT_EQ(queue.Take({})->name, "a");
  EXPECT_EQ(queue.Take({})->name, "b");
  EXPECT_EQ(queue.backlog(), 0);
}

TEST(WorkQueueTest, AFailingJobComesBackEverLaterAndBehindTheOthers) {
  WorkQueue queue;
  queue.Add({"ns", "bad"});
  const JobKey bad = *queue.Take({});
  for (int failures = 1; failures <= 2; ++failures) {
    queue.Add({"ns", "good" + std::to_string(failures)});
    const Time failed = Now();
    queue.Done(bad, /*failed=*/true);
    queue.Add(bad);
    EXPECT_NE(queue.Take({}), bad);
    EXPECT_EQ(queue.Take({}), bad);
    EXPECT_GE(Now() - failed, failures * std::chrono::milliseconds(100));
  }
}

TEST(WorkQueueTest, AJobIsWithOneWorkerAtATimeAndNoNewsIsLost) {
  WorkQueue queue;
  std::stop_source stop;
  std::atomic<int> inside = 0;
  int passes = 0;
  queue.Add({"ns", "job"});
  std::vector<std::jthread> workers(4);
  for (std::jthread& worker : workers) {
    worker = std::jthread([&] {
      while (const auto key = queue.Take(stop.get_token())) {
        EXPECT_EQ(++inside, 1);
        queue.Add(*key);
        EXPECT_EQ(queue.backlog(), 0);
        if (++passes == 5) stop.request_stop();
        --inside;
        queue.Done(*key, /*failed=*/false);
      }
    });
  }
  workers.clear();
  EXPECT_EQ(passes, 5);
}

}  // namespace
}  // namespace paceline::kube
