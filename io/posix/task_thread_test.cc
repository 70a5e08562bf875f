#include "io/posix/task_thread.h"

#include <gtest/gtest.h>

#include <semaphore>
#include <stdexcept>
#include <string>
#include <tuple>

#include "core/runtime/work.h"

namespace paceline {
namespace {

class TaskThreadTest : public testing::Test {
 protected:
  std::counting_semaphore<> ended_{0};
  TaskThread thread_{[this] { ended_.release(); }};
};

TEST_F(TaskThreadTest, TasksRunInOrderAndOneThatIsDroppedInTimeNever) {
  std::binary_semaphore go(0);
  std::string order;
  const auto first = thread_.Submit([&] {
    go.acquire();
    order += "a";
  });
  auto dropped = thread_.Submit([&] { order += "b"; });
  const auto last = thread_.Submit([&] {
    order += "c";
    CountWork(9);
  });
  dropped.reset();
  EXPECT_FALSE(first->done());
  go.release();
  ended_.acquire();
  ended_.acquire();
  EXPECT_TRUE(first->done() && last->done());
  EXPECT_EQ(order, "ac");
  EXPECT_EQ(thread_.work_bytes(), 9);
}

TEST_F(TaskThreadTest, DroppingATaskThatHasBegunWaitsForIt) {
  std::binary_semaphore begun(0);
  bool finished = false;
  auto task = thread_.Submit([&] {
    begun.release();
    while (!thread_.progress().awaited) std::this_thread::yield();
    finished = true;
  });
  begun.acquire();
  task.reset();
  EXPECT_TRUE(finished);
}

TEST(TaskThread, TellsItsProgressWhileItIsStuckBetweenTasks) {
  std::binary_semaphore stuck(0);
  std::binary_semaphore go(0);
  TaskThread thread([&] {
    stuck.release();
    go.acquire();
  });
  const auto task = thread.Submit([] {});
  stuck.acquire();
  EXPECT_TRUE(thread.progress().busy);
  go.release();
  while (thread.progress().busy) std::this_thread::yield();
}

TEST_F(TaskThreadTest, AnExceptionReachesTheOwner) {
  const auto task = thread_.Submit([] { throw std::runtime_error("no memory"); });
  ended_.acquire();
  EXPECT_THROW(std::ignore = task->done(), std::runtime_error);
}

}  // namespace
}  // namespace paceline
