#include "core/server/read_service.h"

#include <gtest/gtest.h>

#include <vector>

#include "core/testing/heap.h"
#include "core/testing/models.h"

namespace paceline {
namespace {

class ReadServiceTest : public testing::Test, public Heap {
 protected:
  static pb::Plan Plan() {
    pb::Plan plan;
    *plan.mutable_declaration() = ModelOf({10});
    return plan;
  }
  void Pull(uint64_t step, uint64_t number) {
    pb::Pull pull;
    pull.set_step(step);
    pull.set_number(number);
    EXPECT_TRUE(reads_.OnPull(LinkId{1}, pull));
    reads_.Serve();
  }
  void Send(LinkId /*link*/, const pb::Message& /*message*/, Slice payload) override {
    sent_.push_back(payload);
  }

  Shard shard_{*this, Plan(), {.floats = {0, kBlockFloats}}, Step{5}};
  ReadService reads_{*this, Fence(), shard_};
  std::vector<Slice> sent_;
};

TEST_F(ReadServiceTest, LendsTheWeightsOnceAndNotBeforeTheirStep) {
  Pull(/*step=*/5, /*number=*/0);
  Pull(/*step=*/5, /*number=*/0);
  Pull(/*step=*/6, /*number=*/0);
  ASSERT_EQ(sent_.size(), 1);
  EXPECT_EQ(sent_[0], shard_.arrays()[0]);
}

TEST_F(ReadServiceTest, HoldsTheWeightsStillUntilATrainersCopyIsMade) {
  HoldTasks();
  shard_.arrays()[0].floats()[3] = 1.5F;
  Pull(/*step=*/0, /*number=*/1);
  EXPECT_FALSE(reads_.SendCopies());
  RunTasks();
  EXPECT_TRUE(reads_.SendCopies());
  shard_.arrays()[0].floats()[3] = 0;
  ASSERT_EQ(sent_.size(), 1);
  EXPECT_EQ(sent_[0].floats()[3], 1.5F);
}

}  // namespace
}  // namespace paceline
