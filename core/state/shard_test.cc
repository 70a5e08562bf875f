#include "core/state/shard.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <deque>
#include <limits>
#include <vector>

#include "core/base/exact_sum.h"
#include "core/base/random.h"
#include "core/testing/heap.h"
#include "core/testing/models.h"

namespace paceline {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

struct Input {
  uint32_t micro_batch = 0;
  double weight = 1;
  std::vector<uint32_t> absent;
};

// All shards of a model, and the leader's part in a step.
class Shards {
 public:
  Shards(const pb::Declaration& model, int32_t micro_batches, uint32_t count = 1)
      : model_(model), layout_(model), micro_batches_(micro_batches) {
    pb::Plan plan;
    *plan.mutable_declaration() = model;
    plan.mutable_spec()->set_micro_batches(micro_batches);
    plan.mutable_spec()->set_strategy(pb::STRATEGY_PS);
    for (const Range chunk : layout_.Chunks(count)) {
      shards_.emplace_back(heap_, plan, Share{.floats = chunk, .may_lead = shards_.empty()},
                           Step{});
    }
  }

  [[nodiscard]] pb::Push PushOf(const Input& input) const {
    pb::Push push;
    push.set_step(Next(shards_[0].step()));
    push.set_micro_batches(micro_batches_);
    push.set_samples(model_.batch_size());
    push.add_results();
    push.mutable_results(0)->mutable_contribution()->set_micro_batch(input.micro_batch);
    push.mutable_results(0)->mutable_contribution()->set_trainer(input.micro_batch);
    push.mutable_results(0)->mutable_contribution()->set_weights_step(shards_[0].step());
    push.mutable_results(0)->mutable_outcome()->set_weight(input.weight);
    push.mutable_results(0)->mutable_outcome()->mutable_absent()->Assign(input.absent.begin(),
                                                                         input.absent.end());
    *push.mutable_results(0)->mutable_outcome()->mutable_groups() = model_.groups();
    return push;
  }

  [[nodiscard]] Slice Constant(float value) const {
    Slice gradient = HeapSlice(layout_.bytes());
    std::fill_n(gradient.floats(), layout_.floats(), value);
    return gradient;
  }

  void Offer(const Input& input, const Slice& gradient) {
    const pb::Push push = PushOf(input);
    for (Shard& shard : shards_) {
      if (!shard.accumulator().Wants(push)) continue;
      EXPECT_EQ(shard.accumulator().Keep({push, gradient.Floats(shard.range())}), absl::OkStatus());
    }
  }
  void Offer(const Input& input, float value) { Offer(input, Constant(value)); }

  // Returns the gradient's norm, which is NaN if some shard's part was not finite.
  double Commit() {
    ExactSum squares;
    bool finite = true;
    bool weightless = false;
    for (Shard& shard : shards_) {
      EXPECT_TRUE(shard.accumulator().complete());
      const pb::Ready ready = *shard.Reduce({}, /*counts_rows=*/true);
      finite = finite && ready.finite();
      weightless = ready.weightless();
      squares.Add(std::vector<uint64_t>(ready.squares().begin(), ready.squares().end()));
    }
    pb::Decision decision;
    decision.set_skip(!finite || weightless);
    decision.set_step(Next(shards_[0].step()));
    decision.set_scale(1);
    for (Shard& shard : shards_) shard.Apply({decision});
    return finite ? std::sqrt(squares.Value()) : kNan;
  }

  [[nodiscard]] std::vector<float> Array(size_t index) const {
    std::vector<float> all;
    for (const Shard& shard : shards_) {
      const float* floats = shard.arrays()[index].floats();
      all.insert(all.end(), floats, floats + shard.range().size());
    }
    return all;
  }
  [[nodiscard]] float Weight(size_t tensor) const {
    return Array(0)[layout_.tensors()[tensor].begin];
  }
  Shard& first() { return shards_[0]; }

 private:
  Heap heap_;
  pb::Declaration model_;
  Layout layout_;
  uint32_t micro_batches_;
  std::deque<Shard> shards_;
};

pb::Declaration WithMomentum(pb::Declaration model) {
  model.mutable_groups(0)->set_momentum(0.9);
  return model;
}

pb::Declaration WithAdamW(pb::Declaration model) {
  pb::Hyperparameters& group = *model.mutable_groups(0);
  group.set_algorithm(pb::Hyperparameters::ALGORITHM_ADAMW);
  group.set_beta1(0.9);
  group.set_beta2(0.999);
  group.set_eps(1e-8);
  group.set_weight_decay(0.5);
  return model;
}

// One parameter under WithAdamW(), from the algorithm's definition.
struct PlainAdamW {
  void Update(double gradient) {
    ++updates;
    weight *= 1 - 0.1 * 0.5;
    mean = 0.9 * mean + 0.1 * gradient;
    square = 0.999 * square + 0.001 * gradient * gradient;
    weight -= 0.1 * mean / (1 - std::pow(0.9, updates)) /
              (std::sqrt(square / (1 - std::pow(0.999, updates))) + 1e-8);
  }
  double weight = 0;
  double mean = 0;
  double square = 0;
  int updates = 0;
};

TEST(ShardTest, MomentumSeesTheMeanOnceAStep) {
  Shards shards(WithMomentum(ModelOf({1})), 2);
  for (const float expected : {-0.2F, -0.58F}) {
    shards.Offer({0}, 1);
    shards.Offer({1}, 3);
    shards.Commit();
    EXPECT_FLOAT_EQ(shards.Weight(0), expected);
  }
}

TEST(ShardTest, AMicroBatchCountsOnceAndTheFirstCopyWins) {
  Shards shards(ModelOf({1}), 2);
  shards.Offer({0}, 1);
  shards.Offer({0}, 100);
  EXPECT_FALSE(shards.first().accumulator().complete());
  shards.Offer({1}, 3);
  shards.Commit();
  EXPECT_FLOAT_EQ(shards.Weight(0), -0.2F);
}

TEST(ShardTest, OnlyWorkAtTheOpenStepsWeightsIsWanted) {
  Shards shards(ModelOf({1}), 1);
  const pb::Push stale = shards.PushOf({0});
  shards.Offer({0}, 1);
  shards.Commit();
  EXPECT_FALSE(shards.first().accumulator().Wants(stale));

  pb::Push push = shards.PushOf({0});
  EXPECT_TRUE(shards.first().accumulator().Wants(push));
  push.mutable_results(0)->mutable_contribution()->set_weights_step(0);
  EXPECT_FALSE(shards.first().accumulator().Wants(push));
  push.set_step(3);
  push.mutable_results(0)->mutable_contribution()->set_weights_step(2);
  EXPECT_FALSE(shards.first().accumulator().Wants(push));
  EXPECT_FALSE(shards.first().accumulator().Wants(shards.PushOf({1})));
}

TEST(ShardTest, NothingIsWantedAfterTheLastStep) {
  pb::Declaration model = ModelOf({1});
  model.set_steps(1);
  Shards shards(model, 1);
  shards.Offer({0}, 1);
  shards.Commit();
  EXPECT_FALSE(shards.first().accumulator().Wants(shards.PushOf({0})));
}

TEST(ShardTest, UnequalWeightsGiveOneLargeBatchAndZeroAddsNothing) {
  Shards shards(ModelOf({1}), 3);
  shards.Offer({.micro_batch = 0, .weight = 3}, (1 + 2 + 6) / 3.0F);
  shards.Offer({.micro_batch = 1, .weight = 0}, kNan);
  shards.Offer({.micro_batch = 2, .weight = 1}, 11);
  shards.Commit();
  EXPECT_FLOAT_EQ(shards.Weight(0), -0.1F * (1 + 2 + 6 + 11) / 4);
}

TEST(ShardTest, AnAbsentGradientIsNotAZeroOne) {
  Shards shards(WithAdamW(ModelOf({1, 1})), 2);
  PlainAdamW used;
  PlainAdamW seldom_used;
  for (int step = 1; step <= 9; ++step) {
    const auto gradient = static_cast<float>(step - 4.5);
    const bool absent = step % 3 != 0;
    shards.Offer({.micro_batch = 0, .absent = {1}}, 1);
    shards.Offer({.micro_batch = 1, .absent = absent ? std::vector{1U} : std::vector<uint32_t>()},
                 gradient);
    shards.Commit();
    used.Update((1 + gradient) / 2);
    if (!absent) seldom_used.Update(gradient / 2);
    EXPECT_NEAR(shards.Weight(0), used.weight, 1e-6);
    EXPECT_NEAR(shards.Weight(1), seldom_used.weight, 1e-6);
  }
  EXPECT_THAT(shards.first().updates(), testing::ElementsAre(9, 3));
}

TEST(ShardTest, AnOverflowInOneShardSkipsTheStepInAllAndLeavesNoTrace) {
  const pb::Declaration model = WithAdamW(ModelOf({3 * kBlockFloats}));
  Shards disturbed(model, 1, 3);
  Shards clean(model, 1, 3);
  const Slice overflow = disturbed.Constant(1);
  overflow.floats()[2 * kBlockFloats + 5] = std::numeric_limits<float>::infinity();
  disturbed.Offer({0}, overflow);
  EXPECT_TRUE(std::isnan(disturbed.Commit()));

  for (Shards* shards : {&disturbed, &clean}) {
    shards->Offer({0}, 2);
    shards->Commit();
  }
  EXPECT_EQ(disturbed.first().step(), 2);
  for (size_t i = 0; i < 3; ++i) EXPECT_EQ(disturbed.Array(i), clean.Array(i));
}

TEST(ShardTest, AStepWithoutWeightIsSkipped) {
  Shards shards(ModelOf({1}), 1);
  shards.Offer({.weight = 0}, kNan);
  EXPECT_TRUE(shards.first().Reduce({}, /*counts_rows=*/true)->weightless());
  shards.Commit();
  EXPECT_EQ(shards.Weight(0), 0);
}

TEST(ShardTest, TrainersThatDisagreeOnTheRateAreRefusedWithBothValues) {
  Shards shards(ModelOf({1}), 2);
  shards.Offer({0}, 1);
  pb::Push push = shards.PushOf({1});
  push.mutable_results(0)->mutable_outcome()->mutable_groups(0)->set_lr(0.25);
  const absl::Status status = shards.first().accumulator().Keep({push, shards.Constant(1)});
  EXPECT_TRUE(absl::IsFailedPrecondition(status));
  EXPECT_THAT(status.ToString(),
              AllOf(HasSubstr("trainers 0 and 1"), HasSubstr("lr is 0.1 against 0.25")));
  EXPECT_FALSE(shards.first().accumulator().complete());
}

TEST(ShardTest, AMalformedPushIsRefused) {
  Shards shards(ModelOf({1}), 1);
  Shard& shard = shards.first();
  const Slice gradient = shards.Constant(1);
  EXPECT_TRUE(
      absl::IsInvalidArgument(shard.accumulator().Keep({shards.PushOf({0}), HeapSlice(4)})));
  EXPECT_TRUE(
      absl::IsInvalidArgument(shard.accumulator().Keep({shards.PushOf({.weight = -1}), gradient})));
  EXPECT_TRUE(absl::IsInvalidArgument(
      shard.accumulator().Keep({shards.PushOf({.absent = {1}}), gradient})));
  EXPECT_TRUE(shard.accumulator().Held().empty());
}

TEST(BufferPoolTest, ABufferIsLentAgainOnlyWhenNobodyHoldsIt) {
  Heap heap;
  BufferPool pool(heap, Sharing::kPrivate);
  Slice held = pool.Lend(64);
  const float* address = held.floats();
  EXPECT_NE(pool.Lend(64).floats(), address);
  held = {};
  EXPECT_EQ(pool.Lend(64).floats(), address);
}

TEST(ShardTest, FollowsAPlainLoopWithTheSameBitsForAnyCutAndArrivalOrder) {
  const pb::Declaration model = WithMomentum(ModelOf({5, 2 * kBlockFloats + 3, 777}));
  const Layout layout(model);
  for (const uint32_t micro_batches : {3, 7}) {
    std::deque<Shards> cuts;
    for (const uint32_t count : {1, 2, 5}) cuts.emplace_back(model, micro_batches, count);
    std::vector<double> weights(layout.floats());
    std::vector<double> velocity(layout.floats());
    for (uint32_t step = 1; step <= 3; ++step) {
      std::vector<double> mean(layout.floats());
      std::vector<Slice> gradients;
      for (uint32_t i = 0; i < micro_batches; ++i) {
        float* gradient = gradients.emplace_back(HeapSlice(layout.bytes())).floats();
        for (size_t j = 0; j < mean.size(); ++j) {
          gradient[j] = UnitFloat(Draw(step, i, j)) - 0.5F;
          mean[j] += (i + 1.0) * gradient[j] / (micro_batches * (micro_batches + 1) / 2.0);
        }
      }
      std::vector<double> norms;
      for (uint32_t cut = 0; cut < cuts.size(); ++cut) {
        for (uint32_t turn = 0; turn < micro_batches; ++turn) {
          const uint32_t i = (turn * 2 + cut) % micro_batches;
          cuts[cut].Offer({i, i + 1.0}, gradients[i]);
        }
        norms.push_back(cuts[cut].Commit());
        EXPECT_EQ(cuts[cut].Array(0), cuts[0].Array(0));
      }

      const std::vector<float> actual = cuts[0].Array(0);
      double squares = 0;
      for (const Range tensor : layout.tensors()) {
        for (size_t j = tensor.begin; j < tensor.end; ++j) {
          squares += mean[j] * mean[j];
          velocity[j] = 0.9 * velocity[j] + mean[j];
          weights[j] -= 0.1 * velocity[j];
          ASSERT_NEAR(actual[j], weights[j], 1e-6);
        }
      }
      EXPECT_NEAR(norms[0], std::sqrt(squares), 1e-4);
      EXPECT_THAT(norms, testing::Each(norms[0]));
    }
  }
}

TEST(ExactSumTest, KeepsTermsThatADoubleWouldDrop) {
  ExactSum sum;
  sum.Add(0x1p53);
  for (int i = 0; i < 1024; ++i) sum.Add(0.25);
  EXPECT_EQ(sum.Value(), 0x1p53 + 256);
}

TEST(ExactSumTest, HoldsTheSquareOfAnyFloat) {
  using Limits = std::numeric_limits<float>;
  for (const double root : {0.0F, Limits::denorm_min(), 0.1F, Limits::max()}) {
    ExactSum sum;
    sum.Add(root * root);
    EXPECT_EQ(sum.Value(), root * root);
  }
}

TEST(ExactSumTest, DoesNotDependOnOrderOrGrouping) {
  for (uint64_t seed = 0; seed < 50; ++seed) {
    std::vector<double> terms;
    ExactSum forwards;
    long double plain = 0;
    for (int i = 0; i < 200; ++i) {
      const int exponent = static_cast<int>(Draw(seed, i, 0) % 80) - 100;
      forwards.Add(terms.emplace_back(std::ldexp(static_cast<double>(Draw(seed, i, 1)), exponent)));
      plain += terms.back();
    }
    std::vector<ExactSum> groups(1 + seed % 7);
    for (size_t i = terms.size(); i-- > 0;) groups[Draw(seed, i) % groups.size()].Add(terms[i]);
    ExactSum grouped;
    for (const ExactSum& group : groups) grouped.Add(group.digits());
    EXPECT_EQ(grouped.Value(), forwards.Value());
    EXPECT_DOUBLE_EQ(forwards.Value(), static_cast<double>(plain));
  }
}

}  // namespace
}  // namespace paceline
