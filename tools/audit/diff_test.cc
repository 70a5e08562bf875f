#include "tools/audit/diff.h"

#include <gmock/gmock.h>

#include <cmath>
#include <limits>
#include <string>

#include "tools/audit/test_support.h"
#include "tools/audit/wording.h"

namespace paceline {
namespace {

using ::testing::HasSubstr;

class DiffTest : public ::testing::Test {
 protected:
  RunDifference Compare() {
    MemoryFileSystem files;
    EXPECT_TRUE(a_.Write(files, "/a").ok() && b_.Write(files, "/b").ok());
    return CompareRuns(files, "/a", "/b").value();
  }

  MadeUpRun a_;
  MadeUpRun b_;
};

TEST_F(DiffTest, WhoComputedAStepAndWhenMakesNoDifference) {
  for (MadeUpRun* run : {&a_, &b_}) run->line(1).set_loss(std::nan(""));
  b_.line(2).set_time(99);
  b_.piece(2).set_trainer(5);
  b_.spec().mutable_workers()->set_replicas(9);
  b_.spec().set_strategy(pb::STRATEGY_ALLREDUCE);
  EXPECT_TRUE(Compare().same());
  EXPECT_TRUE(Compare().fields.empty());
}

TEST_F(DiffTest, NamesTheFirstStepTheFieldsAndTheTensors) {
  b_.line(6).set_loss(1);
  b_.line(3).set_grad_norm(std::nextafter(1.0, 2.0));
  a_.line(3).set_grad_norm(1);
  b_.spec().set_seed(4);
  b_.weights = {1, 2.25, 2};
  b_.model.mutable_tensors(1)->set_name("t1\nThe runs are the same.");
  EXPECT_EQ(AsText(Compare()), R"(The runs differ.
The first step that differs is 3:
  loss: 0 in both
  gradient norm: 1 against 1.0000000000000002
In the models, 3 of 3 tensors differ:
  t0: 2 of 3 elements differ, by at most 1
  t1: F32 [2] against nothing
  t1\x0aThe runs are the same.: nothing against F32 [2]
What may explain it:
  spec.seed: 0 against 4
  the programs: tensor 1 is t1 against t1\x0aThe runs are the same.
)");
}

TEST_F(DiffTest, AnUnfinishedRunIsComparedAtTheNewestCommonCheckpoint) {
  b_.succeeded = false;
  b_.lines.resize(6);
  b_.checkpoints = {4, 6};
  const RunDifference difference = Compare();
  EXPECT_FALSE(difference.same());
  EXPECT_THAT(AsText(difference), HasSubstr("Their lengths differ: 7 steps against 6."));
  EXPECT_THAT(AsText(difference), HasSubstr("checkpoints of step 4, every bit of 2 tensors"));
  b_.checkpoints = {6};
  EXPECT_THAT(AsText(Compare()), HasSubstr("No weights were compared"));
}

template <typename Number>
TensorDifference Between(pb::TensorInfo::Dtype dtype, const std::vector<Number>& a,
                         const std::vector<Number>& b) {
  MemoryFileSystem files;
  const auto store = [&](const std::string& path, const std::vector<Number>& values) {
    files.Put(path, {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(Number)});
    StoredWeights weights{.tensors = {{.file = *files.Open(path, FileSystem::Mode::kRead)}}};
    pb::TensorInfo& info = weights.tensors[0].info;
    info.set_dtype(dtype);
    info.add_shape(values.size());
    return weights;
  };
  return CompareWeights(store("/a", a), store("/b", b)).value().differing.at(0);
}

TEST(CompareWeightsTest, MeasuresInTheTensorsOwnType) {
  using Info = pb::TensorInfo;
  constexpr int64_t kLarge = int64_t{1} << 62;
  EXPECT_EQ(Between<uint16_t>(Info::DTYPE_F16, {0x3C00}, {0xC000}).largest, 3);  // 1 and -2.
  EXPECT_EQ(Between<uint16_t>(Info::DTYPE_BF16, {0x3F80}, {0xC000}).largest, 3);
  EXPECT_EQ(Between<int64_t>(Info::DTYPE_I64, {kLarge}, {kLarge + 1}).largest, 1);
  EXPECT_EQ(Between<int8_t>(Info::DTYPE_I8, {-128}, {127}).largest, 255);
  EXPECT_EQ(Between<uint8_t>(Info::DTYPE_U8, {255}, {0}).largest, 255);
  EXPECT_EQ(Between<double>(Info::DTYPE_F64, {0.0}, {-0.0}).differing, 1);
  EXPECT_TRUE(std::isinf(Between<float>(Info::DTYPE_F32, {NAN, 1}, {0, 2}).largest));
}

TEST(CompareWeightsTest, ReachesEveryPieceOfALargeTensor) {
  const std::vector<float> zeros(200'001);
  std::vector<float> other = zeros;
  other[65'535] = other[65'536] = 1;
  other.back() = -4;
  EXPECT_EQ(Describe(Between(pb::TensorInfo::DTYPE_F32, zeros, other)),
            "3 of 200001 elements differ, by at most 4");
}

}  // namespace
}  // namespace paceline
