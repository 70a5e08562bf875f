#include "tools/audit/verify.h"

#include <gmock/gmock.h>

#include <string>
#include <utility>

#include "tools/audit/test_support.h"
#include "tools/audit/wording.h"

namespace paceline {
namespace {

using ::testing::HasSubstr;
using ::testing::StartsWith;

constexpr const char* kOlder = "/run/checkpoints/step-000000004";
constexpr const char* kLast = "/run/checkpoints/step-000000007";

class VerifyTest : public ::testing::Test {
 protected:
  void Write() {
    ASSERT_TRUE(files_.Remove("/run").ok());
    ASSERT_TRUE(run_.Write(files_, "/run").ok());
  }
  std::string Text(const std::string& path) { return std::string(files_.Peek(path).value()); }

  // Of the files as they are.
  std::string Fault() {
    const absl::Status status = AuditRun(files_, "/run").status();
    return absl::IsDataLoss(status) ? std::string(status.message())
                                    : "no fault: " + status.ToString();
  }
  std::string FaultOfRun() {
    Write();
    return Fault();
  }
  LedgerAudit::Totals Pass(uint64_t budget = Coverage::kDefaultBudget) {
    Write();
    const absl::StatusOr<Audit> audit = AuditRun(files_, "/run", budget);
    EXPECT_TRUE(audit.ok()) << audit.status();
    return audit.value_or(Audit()).ledger;
  }

  // The same steps as a program of two loops, the second from where it is told.
  void Stage(uint64_t epoch, uint64_t batch) {
    run_.model = ModelOf({3, 2});
    run_.model.clear_steps();
    run_.model.clear_data_size();
    run_.model.clear_batch_size();
    run_.state.clear_stages();
    for (const uint64_t step : {0, 4}) {
      pb::Stage& loop = *run_.state.add_stages();
      loop.set_step(step);
      loop.set_steps(4 - step / 4);
      loop.set_data_size(10);
      loop.set_batch_size(4);
      loop.set_epoch(step == 0 ? 0 : epoch);
      loop.set_batch(step == 0 ? 0 : batch);
    }
    pb::Stage& end = *run_.state.add_stages();
    end.set_kind(pb::Stage::KIND_END);
    end.set_step(7);
  }

  MemoryFileSystem files_;
  MadeUpRun run_;
};

TEST_F(VerifyTest, CountsWhatItHasChecked) {
  run_.line(3).set_skipped(true);
  const LedgerAudit::Totals totals = Pass();
  EXPECT_EQ(totals.steps, 7);
  EXPECT_EQ(totals.contributions, 12);
  EXPECT_EQ(totals.skipped_steps, 1);
  EXPECT_EQ(totals.skipped_samples, 2);
  EXPECT_EQ(totals.samples.counted, 24);
  EXPECT_EQ(totals.samples.whole_epochs, 2);
  EXPECT_EQ(totals.samples.unfinished_epochs, 1);
  EXPECT_EQ(totals.samples.unused, 6);
}

TEST_F(VerifyTest, EpochsPastTheBudgetAreLeftUncountedButTheirSizesAreChecked) {
  const Coverage::Totals samples = Pass(/*budget=*/64).samples;
  EXPECT_EQ(samples.counted, 10);
  EXPECT_EQ(samples.uncounted, 14);

  run_.model.set_data_size(uint64_t{1} << 48);
  EXPECT_EQ(
      FaultOfRun(),
      "/run/steps.jsonl:3: step 3: micro-batch 1 is missing: expected 1 contribution, found 0");
  run_.line(2).set_samples(5);
  EXPECT_THAT(FaultOfRun(), HasSubstr(":2: step 2: expected 4 samples, found 5"));
}

TEST_F(VerifyTest, NamesAContributionThatIsRepeatedStaleOrOneTooMany) {
  run_.piece(5, 1).set_weights_step(3);
  EXPECT_EQ(FaultOfRun(),
            "/run/steps.jsonl:5: step 5: micro-batch 1 is stale: expected the weights of step 4, "
            "found those of step 3");
  run_.line(3).add_contributions()->set_micro_batch(1);
  EXPECT_THAT(FaultOfRun(), HasSubstr(":3: step 3: expected micro-batches 0 to 0, found"));
  run_.piece(2, 1).set_micro_batch(0);
  EXPECT_THAT(FaultOfRun(), HasSubstr(":2: step 2: micro-batch 0 is repeated"));
}

TEST_F(VerifyTest, NamesAStepThatIsMissingRepeatedOrPastTheEnd) {
  run_.lines.emplace_back().set_step(8);
  EXPECT_THAT(FaultOfRun(), HasSubstr(":8: step 8: the job has only 7 steps"));
  run_.lines.resize(6);
  EXPECT_THAT(FaultOfRun(), HasSubstr(":7: step 7 is missing: expected 7 steps, found 6"));
  run_.line(5) = run_.line(4);
  EXPECT_THAT(FaultOfRun(), HasSubstr(":5: step 4 is repeated"));
  run_.lines.erase(run_.lines.begin() + 1);
  EXPECT_THAT(FaultOfRun(), HasSubstr(":2: step 2 is missing: expected step 2, found step 3"));
}

TEST_F(VerifyTest, AsyncBatchesComeOnceInAnyOrderAndWithinTheBound) {
  run_ = MadeUpRun(pb::MODE_ASYNC);
  run_.piece(1).set_batch(4);
  run_.piece(4).set_batch(1);
  run_.piece(4).set_weights_step(1);
  run_.piece(4).set_staleness(2);
  EXPECT_EQ(Pass().highest_staleness, 2);
  EXPECT_EQ(Pass().samples.whole_epochs, 2);

  run_.piece(7).set_batch(8);
  EXPECT_THAT(FaultOfRun(), HasSubstr(":7: step 7: expected a batch from 1 to 7, found batch 8"));
  run_.piece(7).set_batch(1);
  EXPECT_THAT(FaultOfRun(), HasSubstr(":7: step 7: batch 1 is repeated"));
  run_.piece(6).set_weights_step(6);
  EXPECT_THAT(FaultOfRun(), HasSubstr(":6: step 6: batch 6 is ahead of its step"));
  run_.piece(5).set_weights_step(3);
  EXPECT_THAT(FaultOfRun(), HasSubstr("expected a staleness of 1, found 0"));
  run_.piece(4).set_weights_step(0);
  EXPECT_THAT(FaultOfRun(), HasSubstr(":4: step 4: batch 1 is stale: expected weights at most 2"));
  run_.piece(1).clear_batch();
  EXPECT_THAT(FaultOfRun(), HasSubstr(":1: step 1: its contribution lacks a `batch`"));
}

TEST_F(VerifyTest, ACheckpointMustKnowWhichBatchesWereOvertaken) {
  run_ = MadeUpRun(pb::MODE_ASYNC);
  run_.piece(4).set_batch(5);
  run_.piece(5).set_batch(4);
  EXPECT_THAT(FaultOfRun(), HasSubstr(":4: step 4: the batches so far are not those in"));
}

TEST_F(VerifyTest, AnElasticPushHasNoMoreLinesThanItsPeriod) {
  run_ = MadeUpRun(pb::MODE_EASGD);
  EXPECT_EQ(Pass().steps, 7);
  run_.piece(3).set_weights_step(0);
  EXPECT_THAT(FaultOfRun(), HasSubstr(":3: step 3: batch 3 has the weights of step 0"));
}

TEST_F(VerifyTest, AProgramsLoopsMayShareAnEpochButNoSample) {
  Stage(/*epoch=*/1, /*batch=*/1);
  EXPECT_EQ(Pass().samples.whole_epochs, 2);
  Stage(1, 0);
  EXPECT_THAT(FaultOfRun(),
              HasSubstr(":5: step 5: micro-batch 0 uses sample 0 for the second time in epoch 1"));
  Stage(0, 1);
  EXPECT_THAT(FaultOfRun(), HasSubstr(":5: step 5: it uses epoch 0, which was already whole"));
}

TEST_F(VerifyTest, AnUnfinishedLedgerMayBeTornButMustReachItsCheckpoint) {
  Write();
  const std::string whole = Text("/run/steps.jsonl");
  files_.Put("/run/steps.jsonl", whole + "{");
  EXPECT_THAT(Fault(), HasSubstr(":8: a line without an end follows the last step"));

  run_.succeeded = false;
  run_.checkpoints = {4};
  Write();
  files_.Put("/run/steps.jsonl", whole.substr(0, whole.size() - 9));
  const Audit audit = AuditRun(files_, "/run").value();
  EXPECT_EQ(audit.state, "Unfinished");
  EXPECT_EQ(audit.ledger.steps, 6);
  EXPECT_TRUE(audit.torn_line);
  run_.lines.resize(3);
  EXPECT_THAT(FaultOfRun(), HasSubstr(":4: step 4 is missing"));

  run_.checkpoints.clear();
  EXPECT_THAT(FaultOfRun(), HasSubstr("/run/checkpoints has no checkpoint"));
  run_.lines.clear();
  EXPECT_EQ(Pass().steps, 0);
}

TEST_F(VerifyTest, NamesAnyFileThatIsCutGarbledOrGone) {
  for (const std::string& path :
       {std::string("/run/job"), std::string("/run/steps.jsonl"), std::string("/run/result.json"),
        std::string("/run/model.safetensors"), kOlder + std::string("/manifest"),
        kOlder + std::string("/arrays.bin"), kLast + std::string("/manifest")}) {
    Write();
    const std::string whole = Text(path);
    for (const std::string& spoilt : {std::string(), whole.substr(0, whole.size() / 2),
                                      std::string(whole.size(), '\xff'), "x" + whole.substr(1)}) {
      files_.Put(path, spoilt);
      EXPECT_THAT(Fault(), StartsWith(path));
    }
    if (path == "/run/result.json") continue;  // A job that was stopped has none.
    ASSERT_TRUE(files_.Remove(path).ok());
    EXPECT_THAT(Fault(), ::testing::AllOf(HasSubstr(path), ::testing::Not(StartsWith("no fault"))));
  }
}

TEST_F(VerifyTest, FilesOfAnotherRunDoNotPassThoughTheirChecksumsDo) {
  MadeUpRun other;
  other.weights[1] = 2.5;
  other.state.mutable_job()->set_id(2);
  ASSERT_TRUE(other.Write(files_, "/other").ok());
  Write();
  files_.Put("/run/model.safetensors", Text("/other/model.safetensors"));
  EXPECT_THAT(Fault(), HasSubstr("does not match /run/result.json: expected the SHA-256"));
  files_.Put("/run/result.json", Text("/other/result.json"));
  EXPECT_THAT(Fault(), HasSubstr("in t0, 1 of 3 elements differ, by at most 0.5"));
  ASSERT_TRUE(files_.Remove(kLast).ok());
  EXPECT_THAT(Fault(), StartsWith(kLast + std::string(" is missing")));
  ASSERT_TRUE(files_.Rename("/other/checkpoints/step-000000007", kLast).ok());
  EXPECT_THAT(Fault(), StartsWith(kLast + std::string(" belongs to another job")));
}

TEST_F(VerifyTest, ImpossibleNumbersUnderARightChecksumAreDamage) {
  run_.spec().set_micro_batches(0);
  EXPECT_THAT(FaultOfRun(), StartsWith("/run/job is damaged"));
  run_ = MadeUpRun(pb::MODE_DILOCO);
  run_.spec().mutable_diloco()->set_period(0);
  EXPECT_THAT(FaultOfRun(), StartsWith("/run/job is damaged"));
  run_ = MadeUpRun();
  Stage(1, 1);
  run_.state.mutable_stages(0)->set_local_step(100);
  EXPECT_THAT(FaultOfRun(), StartsWith("/run/job is damaged"));
}

TEST_F(VerifyTest, AJobThatPrunesAndRollsBackUnderTheReaderPasses) {
  run_.succeeded = false;
  run_.checkpoints = {2, 4};
  Write();
  const std::string whole = Text("/run/steps.jsonl");
  files_.Put("/run/steps.jsonl", whole + "half of an old line, and half of a new\n");
  int changes = 0;
  files_.Intercept([&](MemoryFileSystem::Operation, const std::string& path) {
    if (changes == 0 && path.ends_with("step-000000002/manifest")) {
      ++changes;
      EXPECT_TRUE(files_.Remove("/run/checkpoints/step-000000002").ok());
      files_.Put("/run/steps.jsonl", whole);
    }
    return MemoryFileSystem::Fate::kSucceed;
  });
  EXPECT_THAT(AuditRun(files_, "/run").value().checkpoints, ::testing::ElementsAre(Step{4}));
  EXPECT_EQ(changes, 1);
}

TEST_F(VerifyTest, AnotherKindOfDirectoryGetsNoVerdict) {
  files_.Put("/photos/result.json", "{}");
  EXPECT_TRUE(absl::IsNotFound(AuditRun(files_, "/photos").status()));
  EXPECT_TRUE(absl::IsNotFound(AuditRun(files_, "/nothing").status()));
}

TEST(AsOneLineTest, EscapesWhatWouldSteerATerminalAndKeepsOtherText) {
  EXPECT_EQ(AsOneLine("a\nb\r\x1b[2J\x7f\xc2\x9b"), R"(a\x0ab\x0d\x1b[2J\x7f\xc2\x9b)");
  EXPECT_EQ(AsOneLine("\xe2\x80\xa8"), R"(\xe2\x80\xa8)");
  EXPECT_EQ(AsOneLine("größe \x9b"), "größe \uFFFD");
  EXPECT_LT(AsOneLine(std::string(1 << 20, 'x')).size(), 3000);
}

}  // namespace
}  // namespace paceline
