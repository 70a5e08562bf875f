#include <gtest/gtest.h>

#include <future>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "sim/census.h"
#include "sim/simulation.h"

namespace paceline::sim {
namespace {

std::vector<std::string> TraceOf(uint64_t seed) {
  std::vector<std::string> lines;
  Simulate(seed, [&](std::string_view line) { lines.emplace_back(line); });
  return lines;
}

TEST(SimulationTest, ASeedReplaysExactlyOnAnyThread) {
  for (uint64_t seed = 1; seed <= 3; ++seed) {
    auto elsewhere = std::async(std::launch::async, TraceOf, seed);
    const std::vector<std::string> here = TraceOf(seed);
    EXPECT_GT(here.size(), 100);
    EXPECT_TRUE(here == elsewhere.get()) << "seed " << seed;
  }
}

TEST(SimulationTest, TracingDoesNotChangeARun) {
  for (uint64_t seed = 4; seed <= 8; ++seed) {
    EXPECT_TRUE(Simulate(seed) == Simulate(seed, [](std::string_view) {})) << "seed " << seed;
  }
}

TEST(SimulationTest, AnotherSeedIsAnotherRun) {
  EXPECT_NE(Simulate(1).fingerprint, Simulate(2).fingerprint);
}

// Each of these is only quicker than the way that a job would take without it.
TEST(SimulationTest, TheFirstSeedsTakeEveryShortcut) {
  std::set<std::string_view> unseen = {"early means that counted", "early parts of subtrees' sums",
                                       "groups in a grid", "groups with stripes",
                                       "tasks begun with pending weights"};
  for (uint64_t seed = 1; seed <= 300 && !unseen.empty(); ++seed) {
    for (const auto& [what, times] : Simulate(seed).counts) unseen.erase(what);
  }
  EXPECT_EQ(unseen, std::set<std::string_view>());
}

TEST(CensusTest, AWorkerCostsNoMoreMessagesAmongTenTimesAsMany) {
  const Census few = TakeCensus(/*workers=*/8, /*kills=*/0);
  const Census many = TakeCensus(/*workers=*/80, /*kills=*/0);
  ASSERT_EQ(few.violation + many.violation, "");
  // A push, a pull and the weights at least.
  EXPECT_GE(many.holders.messages, 3);
  for (const auto role : {&Census::leader, &Census::holders, &Census::coordinator}) {
    EXPECT_LE((many.*role).messages, (few.*role).messages);
    EXPECT_LE((many.*role).bytes, (few.*role).bytes);
  }
}

TEST(CensusTest, AMembersLinksGrowWithTheRootOfTheGroup) {
  const Census census = TakeCensus(/*workers=*/64, /*kills=*/0, /*all_reduced_bytes=*/16 << 20);
  ASSERT_EQ(census.violation, "");
  // Both ends of a link to each of a row and a column, and a few more. All pairs would make 126.
  EXPECT_LE(census.holders.links, 4 * 8 + 8);
  EXPECT_LE(census.leader.messages, 8);
}

TEST(CensusTest, KillsShowInTheCountsAndBreakNoInvariant) {
  const Census calm = TakeCensus(/*workers=*/8, /*kills=*/0);
  const Census struck = TakeCensus(/*workers=*/8, /*kills=*/4);
  EXPECT_EQ(struck.violation, "");
  EXPECT_NE(struck.leader.messages, calm.leader.messages);
}

}  // namespace
}  // namespace paceline::sim
