#include "core/membership/chunk_map.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "core/testing/models.h"

namespace paceline {
namespace {

pb::Plan PlanOf(pb::Strategy strategy, int servers, int members) {
  pb::Plan plan;
  *plan.mutable_declaration() = ModelOf({5 * kBlockFloats, 77});
  plan.mutable_spec()->set_strategy(strategy);
  for (int i = 0; i < servers; ++i) plan.add_servers();
  for (int i = 0; i < members; ++i) plan.mutable_group()->add_members()->set_index(9 - i);
  return plan;
}

TEST(ChunkMapTest, EveryFloatIsSummedOnceByOneOfItsHolders) {
  for (int count = 1; count <= 8; ++count) {
    for (const ChunkMap& map : {MapToServers(PlanOf(pb::STRATEGY_PS, count, 0)),
                                MapToGroup(PlanOf(pb::STRATEGY_ALLREDUCE, 0, count))}) {
      uint64_t end = 0;
      for (const HolderSpec& holder : map) {
        EXPECT_EQ(std::exchange(end, holder.summed.end), holder.summed.begin);
        EXPECT_TRUE(holder.share.floats.Contains(holder.summed));
      }
      EXPECT_EQ(end, 6 * kBlockFloats);
    }
  }
}

TEST(ChunkMapTest, InAHybridJobTheServersHaveOnlyTheRowsAndTheLeader) {
  const pb::Plan plan = PlanOf(pb::STRATEGY_HYBRID, 2, 3);
  const ChunkMap servers = MapToServers(plan);
  EXPECT_TRUE(servers[0].share.may_lead && servers[0].share.floats.empty());
  EXPECT_EQ(servers[1].share.tables, 1);
  const HolderSpec member = MapToGroup(plan)[0];
  EXPECT_EQ(member.voter, 2);
  EXPECT_FALSE(member.share.may_lead || member.share.tables);
}

}  // namespace
}  // namespace paceline
