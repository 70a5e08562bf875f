#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <set>
#include <vector>

#include "core/base/random.h"
#include "core/model/agenda.h"
#include "core/model/declaration.h"
#include "core/model/layout.h"
#include "core/testing/models.h"
#include "proto/job.pb.h"

namespace paceline {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

struct Data {
  uint64_t size = 0;
  uint64_t batch = 0;
  int32_t micro_batches = 1;
  bool shuffle = true;
  bool drop_last = false;
  int64_t seed = 1;
};

Agenda OrderOf(const Data& data) {
  pb::Declaration declaration;
  declaration.set_data_size(data.size);
  declaration.set_batch_size(data.batch);
  declaration.set_steps(1000);
  declaration.set_shuffle(data.shuffle);
  declaration.set_drop_last(data.drop_last);
  pb::JobSpec spec;
  spec.set_seed(data.seed);
  spec.set_micro_batches(data.micro_batches);
  return {declaration, spec};
}

std::vector<uint64_t> SamplesOfSteps(const Agenda& order, uint64_t first, uint64_t count) {
  std::vector<uint64_t> all;
  for (Step step{first}; step < first + count; step = Next(step)) {
    const size_t before = all.size();
    for (uint32_t i = 0; i < order.MicroBatches(step); ++i) {
      const std::vector<uint64_t> samples = order.Samples(step, MicroBatch{i});
      EXPECT_FALSE(samples.empty());
      all.insert(all.end(), samples.begin(), samples.end());
    }
    EXPECT_EQ(all.size() - before, order.BatchSize(step));
  }
  return all;
}

TEST(SampleOrderTest, EachEpochUsesEverySampleOnceForAnyDataSize) {
  for (uint64_t size = 1; size <= 300; ++size) {
    const uint64_t batch = 1 + Draw(size, 0) % 40;
    const auto micro_batches = static_cast<int32_t>(1 + Draw(size, 1) % 9);
    const Agenda order = OrderOf({size, batch, micro_batches});
    const uint64_t steps = (size + batch - 1) / batch;
    std::vector<uint64_t> every(size);
    std::iota(every.begin(), every.end(), 0);
    for (uint64_t epoch = 0; epoch < 2; ++epoch) {
      std::vector<uint64_t> used = SamplesOfSteps(order, 1 + epoch * steps, steps);
      std::ranges::sort(used);
      ASSERT_EQ(used, every) << size << " samples in batches of " << batch;
    }
  }
}

TEST(SampleOrderTest, ABatchDoesNotDependOnMicroBatches) {
  const std::vector<uint64_t> whole = SamplesOfSteps(OrderOf({103, 16}), 1, 15);
  for (int32_t micro_batches = 2; micro_batches <= 20; ++micro_batches) {
    EXPECT_EQ(SamplesOfSteps(OrderOf({103, 16, micro_batches}), 1, 15), whole);
  }
}

TEST(SampleOrderTest, WithoutShufflingSamplesComeInOrderAndAShortBatchHasFewerPieces) {
  const Agenda order = OrderOf({.size = 11, .batch = 8, .micro_batches = 4, .shuffle = false});
  EXPECT_THAT(order.Samples(Step{1}, MicroBatch{3}), ElementsAre(6, 7));
  EXPECT_EQ(order.MicroBatches(Step{2}), 2);
  EXPECT_THAT(order.Samples(Step{2}, MicroBatch{1}), ElementsAre(10));
  EXPECT_THAT(order.Samples(Step{3}, MicroBatch{0}), ElementsAre(0, 1));
}

TEST(SampleOrderTest, DropLastLeavesOutTheShortBatch) {
  const Agenda order = OrderOf({.size = 5, .batch = 2, .shuffle = false, .drop_last = true});
  EXPECT_THAT(SamplesOfSteps(order, 1, 3), ElementsAre(0, 1, 2, 3, 0, 1));
}

TEST(SampleOrderTest, EpochsAndSeedsShuffleDifferently) {
  const Agenda order = OrderOf({50, 50});
  EXPECT_NE(SamplesOfSteps(order, 1, 1), SamplesOfSteps(order, 2, 1));
  EXPECT_NE(SamplesOfSteps(order, 1, 1),
            SamplesOfSteps(OrderOf({.size = 50, .batch = 50, .seed = 2}), 1, 1));
}

TEST(SampleOrderTest, EveryMicroBatchHasASeedOfItsOwn) {
  const Agenda order = OrderOf({100, 10, 10});
  std::set<uint64_t> seeds;
  for (uint32_t i = 0; i < 1000; ++i) seeds.insert(order.Seed(Step{i / 10}, MicroBatch{i % 10}));
  EXPECT_EQ(seeds.size(), 1000);
}

// If these change, a job that is resumed by a new release is no longer the same job.
TEST(SampleOrderTest, ValuesArePinned) {
  const Agenda order = OrderOf({60000, 8, 2});
  EXPECT_THAT(order.Samples(Step{1}, MicroBatch{0}), ElementsAre(30819, 11545, 52229, 1299));
  EXPECT_THAT(order.Samples(Step{7501}, MicroBatch{1}), ElementsAre(38202, 56354, 47494, 21632));
  EXPECT_EQ(order.Seed(Step{3}, MicroBatch{1}), 0xa67f0349b6b7d27dU);
}

TEST(LayoutTest, TensorsAreAlignedAndDoNotOverlap) {
  const Layout layout(ModelOf({3, 16, 5000}));
  EXPECT_THAT(layout.tensors(), ElementsAre(Range{0, 3}, Range{16, 32}, Range{32, 5032}));
  EXPECT_EQ(layout.floats(), 2 * kBlockFloats);
}

TEST(LayoutTest, BlocksAreSpreadEvenlyOverAnyNumberOfShards) {
  for (uint64_t blocks = 1; blocks <= 20; ++blocks) {
    const Layout layout(ModelOf({blocks * kBlockFloats - 7}));
    for (size_t count = 1; count <= 25; ++count) {
      const std::vector<Range> shards = layout.Chunks(count);
      ASSERT_EQ(shards.size(), count);
      uint64_t end = 0;
      for (const Range shard : shards) {
        EXPECT_EQ(shard.begin, std::exchange(end, shard.end));
        EXPECT_THAT(shard.size(), testing::AnyOf(blocks / count * kBlockFloats,
                                                 (blocks / count + 1) * kBlockFloats));
      }
      EXPECT_EQ(end, blocks * kBlockFloats);
    }
  }
}

TEST(LayoutTest, ATensorMayHaveMoreBytesAndElementsThan32BitsCount) {
  constexpr uint64_t kHuge = uint64_t{3} << 32;
  const pb::Declaration model = ModelOf({kHuge, 1});
  ASSERT_TRUE(Validate(model).ok());
  const Layout layout(model);
  EXPECT_THAT(layout.tensors(), ElementsAre(Range{0, kHuge}, Range{kHuge, kHuge + 1}));
  EXPECT_EQ(layout.bytes(), 4 * (kHuge + kBlockFloats));
  EXPECT_EQ(layout.Chunks(3)[2].bytes(), uint64_t{4} << 32);
}

TEST(DeclarationTest, AShapeWhoseSizeOverflowsIsRefused) {
  pb::Declaration model = ModelOf({uint64_t{1} << 32});
  model.mutable_tensors(0)->add_shape(uint64_t{1} << 32);
  EXPECT_THAT(Validate(model).ToString(), HasSubstr("t0 has shape [4294967296, 4294967296]"));
}

TEST(DeclarationTest, ADifferenceIsNamedWithBothValues) {
  EXPECT_EQ(Difference(ModelOf({3, 4}), ModelOf({3, 4})), "");
  EXPECT_EQ(Difference(ModelOf({3, 4}), ModelOf({3, 5})), "the shape of t1 is [4] against [5]");
  pb::Declaration other = ModelOf({3});
  other.set_data_size(7);
  EXPECT_EQ(Difference(ModelOf({3}), other), "data_size is 64 against 7");
}

}  // namespace
}  // namespace paceline
