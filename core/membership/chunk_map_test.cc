#include "core/membership/chunk_map.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <utility>

#include "core/membership/grid.h"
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
        if (holder.summed.floats.empty()) continue;
        EXPECT_EQ(std::exchange(end, holder.summed.span.end), holder.summed.span.begin);
        EXPECT_TRUE(holder.share.floats.Contains(holder.summed.span));
      }
      EXPECT_EQ(end, 6 * kBlockFloats);
    }
  }
}

ChunkMap GridOf(int members, uint64_t blocks) {
  pb::Plan plan = PlanOf(pb::STRATEGY_ALLREDUCE, 0, 0);
  *plan.mutable_declaration() = ModelOf({blocks * kBlockFloats});
  pb::WorkerGroup group;
  for (int i = 0; i < members; ++i) group.add_members()->set_index(members - i);
  Arrange(plan, {.most_peers = 1, .fewest_bytes = kBlockFloats * sizeof(float)}, group);
  *plan.mutable_group() = group;
  return MapToGroup(plan);
}

TEST(ChunkMapTest, InAGridEveryFloatIsSummedOnceAndRelayedOnceInEachRow) {
  for (int members = 2; members <= 40; ++members) {
    for (const uint64_t blocks : {1, 3, 20, 500}) {
      const ChunkMap map = GridOf(members, blocks);
      std::map<int64_t, std::pair<RangeSet, uint64_t>> parts;  // By row, and -1 for the sums.
      const auto add = [&](int64_t key, const Stripes& chunk) {
        parts[key].first |= chunk.floats;
        parts[key].second += chunk.floats.size();
      };
      for (const HolderSpec& member : map) {
        const GridPlace& place = member.place.value();
        add(-1, member.summed);
        add(place.row, place.relayed);
        if (member.sums()) {
          EXPECT_TRUE(place.relayed.floats.Contains(member.summed.floats));
          continue;
        }
        // Its briefer has the pushes, or is briefed by one that has.
        const HolderSpec& briefer = map[place.briefer.value()];
        EXPECT_TRUE(briefer.sums() || map[briefer.place.value().briefer.value()].sums());
      }
      for (const auto& [key, part] : parts) {
        EXPECT_EQ(part.first, RangeSet(Range{0, blocks * kBlockFloats}));
        EXPECT_EQ(part.second, blocks * kBlockFloats);
      }
    }
  }
}

TEST(ChunkMapTest, TheEndOfALargeModelKeepsEveryMemberBusy) {
  constexpr uint64_t kBlocks = 1024;
  const Range last_eighth{kBlocks * kBlockFloats * 7 / 8, kBlocks * kBlockFloats};
  for (const HolderSpec& member : GridOf(16, kBlocks)) {
    EXPECT_EQ((member.summed.floats & last_eighth).size(), last_eighth.size() / 16);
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
