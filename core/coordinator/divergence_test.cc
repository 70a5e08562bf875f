#include "core/coordinator/divergence.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>
#include <vector>

namespace paceline {
namespace {

pb::Checksums Of(uint32_t trainer, uint64_t step, const std::string& lines) {
  pb::Checksums checksums;
  checksums.set_trainer(trainer);
  checksums.set_step(step);
  checksums.set_lines(lines);
  return checksums;
}

std::string Found(const std::vector<pb::Checksums>& all) {
  std::vector<const pb::Checksums*> pointers;
  pointers.reserve(all.size());
  for (const pb::Checksums& each : all) pointers.push_back(&each);
  return FindDivergence(pointers);
}

TEST(DivergenceTest, NamesTheTrainersAndOnlyThePartsThatDiffer) {
  const std::string lines = "1 the weights\n2 keep['ema']\n";
  EXPECT_THAT(Found({Of(0, 5, lines), Of(1, 5, lines), Of(2, 5, "1 the weights\n3 keep['ema']\n")}),
              testing::StartsWith("after step 5, trainers 0 and 2 differ in keep['ema']. "));
}

TEST(DivergenceTest, ComparesOnlyThoseOfOnePoint) {
  pb::Checksums at_loop_end = Of(2, 5, "3 the weights\n");
  at_loop_end.set_at_loop_end(true);
  EXPECT_EQ(Found({Of(0, 5, "1 the weights\n"), Of(1, 6, "2 the weights\n"), at_loop_end}), "");
}

}  // namespace
}  // namespace paceline
