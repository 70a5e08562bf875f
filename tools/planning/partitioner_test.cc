#include "tools/planning/partitioner.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tools/planning/test_support.h"

namespace paceline {
namespace {

using enum Partitioning::Reason;

TEST(PartitionerTest, ChoosesTheCountWithTheShortestStep) {
  pb::Declaration model = ModelOf({});
  AddTable(model, 1000, 16);
  pb::Survey survey;
  survey.add_rows(1000);
  survey.add_lookups(1);
  survey.mutable_costs()->set_message(1000);
  // With 4 micro-batches and workers, a step takes 4000 * row / P + 3000 * P.
  for (const auto& [row, best] : {std::pair(0.1, 1U), {3.0, 2U}, {27.0, 6U}, {1e6, 8U}}) {
    survey.mutable_costs()->set_row(row);
    const Partitioning table = Partition(model, SpecOf(pb::STRATEGY_HYBRID, 4, 8), survey)[0];
    EXPECT_EQ(table.spread.partitions(), best) << row;
    EXPECT_EQ(table.reason, kTime);
  }
}

TEST(PartitionerTest, SplitsWhatIsLargeOrMayGrowOverAllServers) {
  pb::Declaration model = ModelOf({});
  AddTable(model, 10'000'000, 16);
  AddTable(model, 0, 16);
  AddTable(model, 100, 16);
  const auto tables = Partition(model, SpecOf(pb::STRATEGY_HYBRID, 2, 4), {});
  EXPECT_EQ(std::pair(tables[0].spread.partitions(), tables[0].reason), std::pair(4U, kBytes));
  EXPECT_EQ(std::pair(tables[1].spread.partitions(), tables[1].reason), std::pair(4U, kGrowth));
  EXPECT_EQ(tables[2].spread.partitions(), 1);
}

TEST(PartitionerTest, DealsWholeTablesEvenly) {
  pb::Declaration model = ModelOf({});
  for (const uint64_t rows : {100, 300, 100, 100}) AddTable(model, rows, 16);
  std::vector<uint64_t> rows(2);
  int i = 0;
  for (const Partitioning& table : Partition(model, SpecOf(pb::STRATEGY_HYBRID, 2, 2), {})) {
    rows.at(table.spread.first()) += model.tensors(i++).shape(0);
  }
  EXPECT_THAT(rows, testing::ElementsAre(300, 300));
}

TEST(PartitionerTest, ObeysTheSpecAsFarAsThereAreServers) {
  pb::Declaration model = ModelOf({});
  AddTable(model, 0, 16);
  pb::JobSpec spec = SpecOf(pb::STRATEGY_PS, 2, 3);
  for (const auto& [given, used] : {std::pair(1, 1U), {2, 2U}, {64, 3U}}) {
    spec.mutable_parameter_servers()->set_partitions(given);
    const Partitioning table = Partition(model, spec, {})[0];
    EXPECT_EQ(std::pair(table.spread.partitions(), table.reason), std::pair(used, kGiven));
  }
}

}  // namespace
}  // namespace paceline
