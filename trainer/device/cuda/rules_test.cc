// Runs the real collective over the fakes, which object to whatever would break on NCCL.
#include <nccl.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <thread>
#include <vector>

#include "trainer/device/collective/collective.h"
#include "trainer/device/cuda/fakes/fixture.h"

namespace paceline::device::cuda {
namespace {

class CollectiveOnFakesTest : public fakes::OnFakes, public testing::WithParamInterface<bool> {
 protected:
  static constexpr uint32_t kRanks = 4;
  static constexpr uint32_t kMicroBatches = 12;
  static constexpr uint64_t kFloats = 600'001;  // Which takes several rounds.

  struct Rank {
    std::unique_ptr<Device> device;
    std::unique_ptr<Collective> collective;
    std::vector<float> mean = std::vector<float>(kFloats);
    Reduced reduced;
  };

  void SetUp() override {
    Import(FAKE_NCCL);
    const Range tensor{0, kFloats};
    for (uint32_t i = 0; i < kRanks; ++i) {
      ranks_[i].device = OpenGpu(static_cast<int>(i));
      ranks_[i].collective = std::make_unique<Collective>(*ranks_[i].device, std::span(&tensor, 1));
    }
    for (uint32_t i = 0; i < kMicroBatches; ++i) {
      // Small whole numbers, whose sum is the same in any order.
      for (uint64_t k = 0; k < kFloats; ++k) gradients_[i].push_back(k % 251 + i);
    }
  }

  void LineUp(uint32_t ranks) {
    reduction_ = {.group = reduction_.group + 1,
                  .address = ranks_[0].collective->MakeAddress(),
                  .ranks = ranks,
                  .unordered = GetParam(),
                  .timeout = std::chrono::minutes(4)};
    for (uint32_t i = 0; i < kMicroBatches; ++i) {
      reduction_.shares.push_back({.rank = i % ranks, .weight = 1});
    }
  }

  // On the first `alive` ranks, each of which gives up after that many polls.
  void Reduce(uint32_t alive, int polls = -1) {
    std::vector<std::jthread> threads;
    threads.reserve(alive);
    for (uint32_t i = 0; i < alive; ++i) {
      threads.emplace_back([this, i, polls]() mutable {
        Reduction reduction = reduction_;
        reduction.rank = i;
        std::vector<const float*> held(kMicroBatches);
        for (uint32_t k = i; k < kMicroBatches; k += reduction.ranks) {
          held[k] = gradients_[k].data();
        }
        Rank& rank = ranks_[i];
        std::ranges::fill(rank.mean, -1);
        rank.reduced = rank.collective->Reduce(reduction, {held, rank.mean.data()},
                                               Stream::kDefault, [&] { return polls-- != 0; });
      });
    }
  }

  void ExpectTheMean(uint32_t alive) {
    for (const Rank& rank : std::span(ranks_).first(alive)) {
      ASSERT_EQ(rank.reduced.trouble, "");
      float worst = 0;
      for (uint64_t k = 0; k < kFloats; ++k) {
        worst = std::max(std::abs(rank.mean[k] - (k % 251 + 5.5F)), worst);
      }
      EXPECT_LT(worst, 1e-3);
    }
  }

  std::array<Rank, kRanks> ranks_;
  std::array<std::vector<float>, kMicroBatches> gradients_;
  Reduction reduction_;
};

TEST_P(CollectiveOnFakesTest, KeepsTheRulesThroughTheLossOfARank) {
  LineUp(4);
  Reduce(4);
  ExpectTheMean(4);

  Reduce(3, 50);
  for (int i = 0; i < 3; ++i) EXPECT_NE(ranks_[i].reduced.trouble, "");
  LineUp(4);
  Reduce(3, 5);
  EXPECT_THAT(ranks_[0].reduced.trouble, testing::HasSubstr("while connecting"));

  LineUp(3);
  Reduce(3);
  ExpectTheMean(3);

  Fail("a link", ncclRemoteError);
  Reduce(1);
  EXPECT_THAT(ranks_[0].reduced.trouble, testing::HasSubstr("trouble in a link"));
}

TEST_P(CollectiveOnFakesTest, TakesTheMemoryThatAFrameworkOnlyCaches) {
  const size_t all = fakes::Locked()->free_bytes;
  for (Rank& rank : ranks_)
    rank.device->SetCacheRelease([all] { fakes::Locked()->free_bytes = all; });
  fakes::Locked()->free_bytes = 0;
  EXPECT_NE(ranks_[0].device->Allocate(1 << 20, "a test"), nullptr);

  fakes::Locked()->free_bytes = 50 << 20;  // Enough for the scratch, but not for NCCL.
  LineUp(2);
  Reduce(2);
  ExpectTheMean(2);
}

class SlowAbortOnFakesTest : public CollectiveOnFakesTest {};

TEST_P(SlowAbortOnFakesTest, DoesNotReachTheNextGroup) {
  const int resources = fakes::Locked()->resources;
  fakes::Locked()->abort_waits = true;
  LineUp(2);
  // On this thread, as a trainer does all its reductions on one.
  const auto give_up = [&] {
    std::vector<const float*> held(kMicroBatches, gradients_[0].data());
    return ranks_[0].collective->Reduce(reduction_, {held, ranks_[0].mean.data()}, Stream::kDefault,
                                        [] { return false; });
  };
  EXPECT_THAT(give_up().trouble, testing::HasSubstr("while connecting: it was called off"));
  LineUp(2);
  EXPECT_THAT(give_up().trouble, testing::HasSubstr("while connecting: it was called off"));

  ranks_[0].collective.reset();
  fakes::Locked machine;
  machine->abort_waits = false;
  const int without_aborts = machine->resources - 2;
  machine.WaitUntil([&] { return machine->resources == without_aborts; });
  EXPECT_LT(without_aborts, resources);
}

INSTANTIATE_TEST_SUITE_P(Ordered, SlowAbortOnFakesTest, testing::Values(false));
INSTANTIATE_TEST_SUITE_P(Unordered, CollectiveOnFakesTest, testing::Bool());

}  // namespace
}  // namespace paceline::device::cuda
