#include "core/checkpoint/test_support.h"

namespace paceline::storage_testing {
namespace {

using LedgerTest = StorageTest;

TEST_F(LedgerTest, WritesEachStepOnceAndInOrderHoweverRecordsArrive) {
  Ledger ledger = OpenLedger();
  for (const uint64_t step : {2, 1, 2, 5, 1, 3}) {
    ledger.Add(RecordOf(step));
    ASSERT_OK(ledger.Write());
  }
  EXPECT_THAT(LedgerSteps(), ElementsAre(1, 2, 3));
  EXPECT_EQ(ledger.durable(), 0);
  ledger.Add(RecordOf(4));
  ASSERT_OK(ledger.Write());
  ASSERT_OK(ledger.Sync());
  EXPECT_THAT(LedgerSteps(), ElementsAre(1, 2, 3, 4, 5));
  EXPECT_EQ(ledger.durable(), 5);
}

TEST_F(LedgerTest, ALineIsPlainJsonWithNumbersAndNull) {
  Ledger ledger = OpenLedger();
  pb::StepRecord record = RecordOf(1);
  record.set_time(2.5);
  record.set_loss(std::numeric_limits<double>::quiet_NaN());
  ledger.Add(record);
  ASSERT_OK(ledger.Write());
  EXPECT_THAT(Text(kLedger),
              StartsWith(R"({"step":1,"time":2.5,"loss":null,"contributions":)"
                         R"([{"microBatch":0,"trainer":0,"weightsStep":0,"seconds":0}],)"));
}

TEST_F(LedgerTest, AFailedWriteLeavesNoHalfLineAndCanBeMadeAgain) {
  Ledger ledger = OpenLedger();
  ledger.Add(RecordOf(1));
  files_.Intercept(CrashAfter(0));
  EXPECT_TRUE(absl::IsUnavailable(ledger.Write()));
  EXPECT_EQ(ledger.written(), 0);
  files_.Intercept({});
  ASSERT_OK(ledger.Write());
  EXPECT_THAT(LedgerSteps(), ElementsAre(1));
  EXPECT_EQ(std::ranges::count(Text(kLedger), '{'), 3);
}

TEST_F(LedgerTest, CutDropsATornLineWhereverItEnds) {
  Ledger ledger = OpenLedger();
  for (const uint64_t step : {1, 2}) ledger.Add(RecordOf(step));
  ASSERT_OK(ledger.Write());
  const std::string whole = Text(kLedger);
  const size_t first = whole.find('\n') + 1;
  for (size_t size = 0; size < whole.size(); ++size) {
    files_.Put(kLedger, whole.substr(0, size));
    EXPECT_EQ(OpenLedger().Cut(Step{}, kAnyStep).value(), size < first ? 0 : 1);
    EXPECT_EQ(files_.PeekDurable(kLedger), whole.substr(0, size < first ? 0 : first));
  }
}

TEST_F(LedgerTest, CutReachesBackThroughMegabytesOfLongLines) {
  Ledger ledger = OpenLedger();
  for (uint64_t step = 1; step <= 14; ++step) ledger.Add(RecordOf(step, 4096));
  ASSERT_OK(ledger.Write());
  ASSERT_GT(Text(kLedger).size(), 2 << 20);
  EXPECT_EQ(ledger.Cut(Step{2}, Step{2}).value(), 2);
  ledger.Add(RecordOf(3));
  ASSERT_OK(ledger.Write());
  EXPECT_THAT(LedgerSteps(), ElementsAre(1, 2, 3));
}

}  // namespace
}  // namespace paceline::storage_testing
