#include "cli/remote/chief_prints.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>

#include "operator/pod/layout.h"

namespace paceline {
namespace {

std::string Loops() { return std::string(kube::kBeganLooping) + "\n"; }
std::string Became() { return std::string(kube::kBecameChief) + "\n"; }
std::string Ceased() { return std::string(kube::kCeasedToBeChief) + "\n"; }

TEST(ChiefPrintsTest, ShowsWhatAllPrintBeforeTheFirstLoopOnce) {
  ChiefPrints prints;
  EXPECT_EQ(prints.Take(0, "a", "loading\n"), "loading\n");
  EXPECT_EQ(prints.Take(1, "b", "loading\nloaded\n" + Loops() + "not the chief\n"), "loaded\n");
  EXPECT_EQ(prints.Take(0, "a", "loaded\n" + Loops() + Became() + "step 1\n"), "step 1\n");
}

TEST(ChiefPrintsTest, FollowsTheChiefToAnotherWorkerAndNotIntoItsReplacement) {
  ChiefPrints prints;
  // The last announcement is of the worker's second trainer.
  EXPECT_EQ(prints.Take(0, "a", "loading\n" + Became() + Loops() + "one\n"), "loading\none\n");
  EXPECT_EQ(prints.Take(0, "a2", "loading\n" + Loops() + "other\n"), "");
  EXPECT_EQ(prints.Take(1, "b", Loops() + "other\n" + Became() + "two\n"), "two\n");
  EXPECT_THAT(prints.chiefs(), testing::ElementsAre(1));
  EXPECT_EQ(prints.Take(1, "b", "unfinished" + Ceased() + "other\n"), "unfinished\n");
  EXPECT_THAT(prints.chiefs(), testing::IsEmpty());
}

TEST(ChiefPrintsTest, LeavesOutTheWorkersOwnLinesAndABarsEarlierStates) {
  const std::string own =
      "2026-01-01T00:00:00.000Z info worker-3: joined\n"
      R"({"time":"2026-01-01T00:00:00.000Z","level":"info","role":"worker","index":3})"
      "\n";
  EXPECT_EQ(ChiefPrints().Take(3, "a", own + Became() + own + "10%\r100%\r\n\n"), "100%\n\n");
}

}  // namespace
}  // namespace paceline
