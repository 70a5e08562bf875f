#include "tools/planning/forecast.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tools/planning/dealing.h"
#include "tools/planning/fit.h"
#include "tools/planning/test_support.h"

namespace paceline {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

constexpr uint64_t kMi = 1 << 20;

// Of 64 MiB.
pb::Declaration DenseAdam() {
  pb::Declaration model = ModelOf({16 * kMi});
  model.mutable_groups(0)->set_algorithm(pb::Hyperparameters::ALGORITHM_ADAM);
  return model;
}

Prospect WithTable(uint64_t rows, pb::Strategy strategy, int servers) {
  pb::Declaration model = ModelOf({16});
  AddTable(model, rows, 64);
  pb::Survey survey;
  survey.add_rows(1000);
  return ProspectOf(model, SpecOf(strategy, 2, servers), survey, /*one_host=*/true);
}

bool Folds(uint32_t /*worker*/) { return true; }

TEST(SharesTest, WorkersSumWholeSubtreesOnly) {
  pb::JobSpec spec = SpecOf(pb::STRATEGY_PS, 2, 1);
  spec.set_micro_batches(7);
  EXPECT_THAT(Shares(spec, Folds)[0].pushes, ElementsAre(4));
  EXPECT_THAT(Shares(spec, Folds)[1].pushes, ElementsAre(2, 1));
  spec.set_micro_batches(6);
  EXPECT_THAT(Shares(spec, Folds)[0].pushes, ElementsAre(2, 1));
  EXPECT_THAT(Shares(spec, Folds)[1].pushes, ElementsAre(2, 1));
  EXPECT_THAT(Shares(spec, [](uint32_t) { return false; })[1].pushes, ElementsAre(1, 1, 1));
}

TEST(SharesTest, EachMicroBatchHasAtMostOneBackup) {
  std::vector<uint32_t> computed;
  for (const WorkerShare& share : Shares(SpecOf(pb::STRATEGY_PS, 9, 1), Folds)) {
    computed.push_back(share.computed);
  }
  EXPECT_THAT(computed, ElementsAre(1, 1, 1, 1, 1, 1, 1, 1, 0));
}

TEST(ForecastTest, AServerHoldsItsShardAndWhatIsPushedToIt) {
  const pb::JobSpec spec = SpecOf(pb::STRATEGY_PS, 2, 4);
  const pb::Forecast apart = Forecast(ProspectOf(DenseAdam(), spec, {}, false));
  const pb::Footprint& server = apart.servers(3);
  EXPECT_EQ(server.parts().weights(), 16 * kMi);
  EXPECT_EQ(server.parts().optimizer_state(), 32 * kMi);
  EXPECT_EQ(server.parts().checkpoint_copy(), 48 * kMi);
  EXPECT_EQ(server.parts().gradients(), 48 * kMi);  // Two sums and the mean.
  EXPECT_EQ(server.peak(), 144 * kMi + server.parts().process());
  EXPECT_EQ(4 * server.received(), 2 * apart.worker().sent());
  EXPECT_EQ(4 * server.sent(), 2 * apart.worker().received());

  const pb::Forecast together = Forecast(ProspectOf(DenseAdam(), spec, {}, true));
  EXPECT_EQ(together.servers(3).parts().gradients(), 96 * kMi);  // Four pushes and two sums.
}

TEST(ForecastTest, AllReduceSendsTwiceTheOthersShare) {
  const pb::Forecast forecast =
      Forecast(ProspectOf(DenseAdam(), SpecOf(pb::STRATEGY_ALLREDUCE, 4, 2), {}, false));
  EXPECT_EQ(forecast.servers_size(), 0);
  EXPECT_EQ(forecast.worker().sent(), 96 * kMi);
  EXPECT_EQ(forecast.worker().received(), 96 * kMi);
  EXPECT_EQ(forecast.worker().parts().optimizer_state(), 128 * kMi);
}

TEST(ForecastTest, ATableCountsWhereItLiesAndInTheWorkerThatMakesIt) {
  Prospect prospect = WithTable(kMi, pb::STRATEGY_AUTO, 3);
  prospect.spreads[0].set_first(2);
  prospect.spreads[0].set_partitions(2);
  const pb::Forecast forecast = Forecast(prospect);
  EXPECT_EQ(forecast.servers(0).parts().tables(), 128 * kMi);
  EXPECT_EQ(forecast.servers(1).parts().tables(), 0);
  EXPECT_EQ(forecast.servers(2).parts().tables(), 128 * kMi);
  EXPECT_EQ(forecast.servers(2).parts().weights(), 0);
  EXPECT_GT(forecast.worker().peak(), 256 * kMi);
  prospect.stored.set_arrays(1);
  EXPECT_LT(Forecast(prospect).worker().peak(), 64 * kMi);
}

TEST(ForecastTest, AKeyedTableIsAsLargeAsItWasStored) {
  Prospect prospect = WithTable(0, pb::STRATEGY_ALLREDUCE, 0);
  EXPECT_EQ(Forecast(prospect).worker().parts().tables(), 0);
  EXPECT_EQ(Forecast(prospect).worker().growth(), 4000 * (256 + 8 + 16));
  prospect.stored.add_records(kMi);
  EXPECT_EQ(Forecast(prospect).worker().parts().tables(), (256 + 8 + 16) * kMi);
  EXPECT_EQ(Forecast(prospect).disk().tables(), (256 + 8) * kMi);
}

TEST(ForecastTest, TheDiskHoldsTwoCheckpointsMoreThanAreKept) {
  pb::JobSpec spec = SpecOf(pb::STRATEGY_PS, 2, 1);
  spec.mutable_checkpoint()->set_keep(2);
  const pb::DiskNeed disk = Forecast(ProspectOf(DenseAdam(), spec, {}, true)).disk();
  EXPECT_EQ(disk.total(), (4 * 192 + 64) * kMi + disk.ledger());
}

TEST(FitTest, NamesOnlyWhatDoesNotFit) {
  pb::JobSpec spec = SpecOf(pb::STRATEGY_PS, 2, 4);
  const pb::Forecast forecast = Forecast(ProspectOf(DenseAdam(), spec, {}, false));
  EXPECT_EQ(Misfit(forecast, BudgetsOf(spec, 0), spec), "");
  spec.mutable_parameter_servers()->set_memory_budget("100Mi");
  EXPECT_THAT(Misfit(forecast, BudgetsOf(spec, 1024 * kMi), spec),
              AllOf(HasSubstr("ps-0 needs"), HasSubstr("optimizer state 32.0 MiB"),
                    HasSubstr("parameterServers.memoryBudget is 100.0 MiB"),
                    HasSubstr("add servers"), Not(HasSubstr("worker"))));
  spec.mutable_parameter_servers()->set_memory_budget("1Gi");
  EXPECT_THAT(Misfit(forecast, BudgetsOf(spec, 100 * kMi), spec),
              AllOf(HasSubstr("a worker needs"), HasSubstr("machine's memory is 100.0 MiB"),
                    Not(HasSubstr("ps-"))));
}

TEST(FitTest, AFixedTableThatJustFitsIsNeverHalted) {
  const Prospect prospect = WithTable(kMi, pb::STRATEGY_PS, 1);
  const pb::Forecast forecast = Forecast(prospect);
  pb::Budgets budgets;
  budgets.add_servers(forecast.servers(0).peak());
  budgets.set_disk(forecast.disk().total());
  EXPECT_EQ(Misfit(forecast, budgets, prospect.spec), "");
  EXPECT_THAT(Allow(prospect, budgets).memory(), ElementsAre(256 * kMi));
  EXPECT_EQ(Allow(prospect, budgets).disk(), (256 + 8) * kMi);
}

TEST(FitTest, AKeyedTableThatFillsItsAllowanceStillFits) {
  for (const bool disk : {false, true}) {
    Prospect prospect = WithTable(0, pb::STRATEGY_HYBRID, 1);
    pb::Budgets budgets;
    budgets.add_servers(disk ? 0 : 1024 * kMi);
    budgets.set_disk(disk ? 1024 * kMi : 0);
    const pb::Allowance allowance = Allow(prospect, budgets);
    EXPECT_EQ(disk ? allowance.memory(0) : allowance.disk(), 0);
    const uint64_t rows = disk ? allowance.disk() / 264 : allowance.memory(0) / 280;
    prospect.stored.add_records(rows);
    EXPECT_EQ(Misfit(Forecast(prospect), budgets, prospect.spec), "");
    EXPECT_EQ(Allow(prospect, budgets).DebugString(), allowance.DebugString());
    prospect.stored.set_records(0, rows * 12 / 10);
    EXPECT_NE(Misfit(Forecast(prospect), budgets, prospect.spec), "");
  }
}

}  // namespace
}  // namespace paceline
