#include "core/checkpoint/test_support.h"

namespace paceline::storage_testing {
namespace {

using JobDirectoryTest = StorageTest;

TEST_F(JobDirectoryTest, EachClaimIsADurableNewIncarnationOfTheSameJob) {
  EXPECT_EQ(Claim().state().incarnation(), 1);
  files_.LosePower();
  JobDirectory directory = Open(/*id=*/8).value();
  ASSERT_OK(directory.Claim());
  EXPECT_EQ(directory.state().incarnation(), 2);
  EXPECT_EQ(directory.state().job().id(), 7);
}

TEST_F(JobDirectoryTest, AnotherJobIsRefusedOnceThereIsSomethingToLose) {
  JobDirectory directory = Claim();
  job_.mutable_spec()->set_seed(5);
  EXPECT_EQ(Open(/*id=*/8).value().state().job().id(), 8);
  ASSERT_OK(Commit(directory, 0));
  EXPECT_EQ(Open(/*id=*/8).value().newest(), nullptr);
  ASSERT_OK(Commit(directory, 1));
  files_.Intercept(CrashAfter(0));  // So that any change would be an error of another kind.
  EXPECT_TRUE(Fails(Open().status(), kFailedPrecondition, "spec.seed: was 0, is now 5"));
}

TEST_F(JobDirectoryTest, AQuarantineOutlastsACoordinatorThatDiesBeforeTheFirstStep) {
  JobDirectory directory = Claim();
  directory.AmendHistory().add_sources()->set_name("train.py");
  directory.AmendHistory().mutable_findings()->add_quarantines()->set_worker(1);
  ASSERT_OK(directory.SaveHistory());
  ASSERT_OK(Commit(directory, 0));
  const JobDirectory next = Open(/*id=*/8).value();
  EXPECT_EQ(next.newest(), nullptr);
  EXPECT_EQ(next.findings().quarantines_size(), 1);

  job_.mutable_spec()->set_seed(5);
  EXPECT_EQ(Open(/*id=*/8).value().findings().quarantines_size(), 0);
}

TEST_F(JobDirectoryTest, ACheckpointOfAnotherJobOrANewerFormatIsRefused) {
  JobDirectory directory = Claim();
  ASSERT_OK(Commit(directory, 0));
  pb::Manifest manifest = *directory.newest();
  files_.Put(PathOf(0) + "/manifest", Seal({kCheckpointFormat.name, 99}, manifest));
  EXPECT_TRUE(Fails(Open().status(), kFailedPrecondition, "format version 99"));
  manifest.mutable_job()->set_id(8);
  files_.Put(PathOf(0) + "/manifest", Seal(kCheckpointFormat, manifest));
  EXPECT_TRUE(Fails(Open().status(), kFailedPrecondition, "belongs to another job"));
}

TEST_F(JobDirectoryTest, ARollbackNamesAndPassesOverDamageAndCutsTheLedger) {
  JobDirectory directory = Claim();
  for (const uint64_t step : {2, 4}) ASSERT_OK(Commit(directory, step));
  FlipABit(PathOf(4) + "/arrays.bin");
  EXPECT_EQ(RollBack(directory).value().manifest().step(), 4);  // Nothing has read its data yet.
  directory.SuspectDamage();
  EXPECT_EQ(RollBack(directory).value().manifest().step(), 2);
  EXPECT_THAT(directory.losses(), ElementsAre(HasSubstr("step-000000004/arrays.bin is damaged")));
  files_.LosePower();
  EXPECT_THAT(LedgerSteps(), ElementsAre(1, 2));
  EXPECT_THAT(*files_.List("/out/checkpoints"),
              testing::IsSupersetOf({"step-000000002", "step-000000004.damaged"}));

  FlipABit(PathOf(2) + "/manifest");
  EXPECT_TRUE(Fails(Open().status(), kDataLoss, "no checkpoint is whole"));
}

TEST_F(JobDirectoryTest, AJobResumesFromItsCheckpointsWithoutItsStateFile) {
  JobDirectory directory = Claim();
  ASSERT_OK(Commit(directory, 3));
  FlipABit("/out/job");
  EXPECT_TRUE(Fails(Open().status(), kDataLoss, "delete this file"));
  ASSERT_OK(files_.Remove("/out/job"));
  EXPECT_EQ(Open(/*id=*/8).value().state().job().id(), 7);
}

TEST_F(JobDirectoryTest, SuccessIsRememberedOnlyWithItsModel) {
  JobDirectory directory = Claim();
  ASSERT_OK(Commit(directory, 1));
  pb::Result result;
  result.set_state("Succeeded");
  result.set_weights_digest(directory.WriteModel()().value());
  ASSERT_OK(directory.WriteResult(result));
  EXPECT_EQ(Open().value().success().value().weights_digest(), result.weights_digest());
  FlipABit("/out/model.safetensors");
  EXPECT_FALSE(Open().value().success().has_value());
  ASSERT_OK(files_.Remove("/out/model.safetensors"));
  EXPECT_FALSE(Open().value().success().has_value());
}

TEST_F(JobDirectoryTest, AReviewChangesNothingUntilTheJobIsMadeLonger) {
  model_.set_steps(2);
  JobDirectory first = Claim();
  first.AmendHistory().add_sources()->set_name("train.py");
  ASSERT_OK(Commit(first, 2));
  pb::Result result;
  result.set_state("Succeeded");
  result.set_weights_digest(first.WriteModel()().value());
  ASSERT_OK(first.WriteResult(result));
  const std::string state = Text("/out/job");

  JobDirectory directory = Open(/*id=*/8).value();
  ASSERT_TRUE(directory.under_review());
  EXPECT_EQ(FenceId(directory.state()), 8);
  ASSERT_OK(directory.Claim());
  ASSERT_OK(RollBack(directory).status());
  EXPECT_EQ(Text("/out/job"), state);
  EXPECT_TRUE(Open().value().success().has_value());

  directory.Reopen(ExtendTo(5, directory.spec(), *directory.newest()).value());
  ASSERT_OK(directory.Claim());
  files_.LosePower();
  const JobDirectory next = Open(/*id=*/9).value();
  EXPECT_FALSE(next.under_review());
  EXPECT_EQ(FenceId(next.state()), 8);
  EXPECT_EQ(next.newest()->declaration().steps(), 5);
  EXPECT_FALSE(files_.Peek("/out/model.safetensors").has_value());
}

TEST_F(JobDirectoryTest, SkippedStepsAreCountedAgainFromTheLedgerAndCutWithIt) {
  JobDirectory first = Claim();
  for (const uint64_t step : {2, 4}) {
    pb::StepRecord skipped = RecordOf(step);
    skipped.set_skipped(true);
    first.ledger()->Add(skipped);
  }
  ASSERT_OK(Commit(first, 3));
  EXPECT_EQ(first.ledger()->bad_steps().skipped(), 2);

  JobDirectory next = Claim();
  EXPECT_EQ(next.ledger()->bad_steps().skipped(), 2);
  ASSERT_OK(RollBack(next).status());
  EXPECT_EQ(next.ledger()->bad_steps().skipped(), 1);
}

TEST_F(JobDirectoryTest, WhatANewCoordinatorFindsOutlastsALossOfPower) {
  JobDirectory directory = Claim();
  // The checkpoint gets its name, but not durably.
  files_.Intercept([&](Operation operation, const std::string& path) {
    const bool named = files_.Peek(PathOf(1) + "/manifest").has_value();
    return named && operation == Operation::kSync && path == "/out/checkpoints" ? Fate::kFail
                                                                                : Fate::kSucceed;
  });
  EXPECT_TRUE(absl::IsUnavailable(Commit(directory, 1)));
  files_.Intercept({});
  EXPECT_FALSE(files_.PeekDurable(PathOf(1) + "/manifest").has_value());
  EXPECT_EQ(Claim().newest()->step(), 1);
  EXPECT_TRUE(files_.PeekDurable(PathOf(1) + "/manifest").has_value());
}

TEST_F(JobDirectoryTest, ACrashAtAnyOperationLeavesOnlyWholeCheckpointsWithTheirLines) {
  job_.mutable_spec()->mutable_checkpoint()->set_keep(1);
  constexpr int kRunsPerCrash = 3;
  bool finished = false;
  for (int run = 0; !finished; ++run) {
    MemoryFileSystem files;
    files.Put("/out/secret", "");
    JobDirectory directory = JobDirectory::Open(files, "/out", job_, 7).value();
    files.Intercept(CrashAfter(run / kRunsPerCrash));
    // The first is written twice, as after an error at the very end of a commit.
    finished = directory.Claim().ok() && Commit(directory, 1).ok() && Commit(directory, 1).ok();
    const bool promised = finished;
    finished = finished && Commit(directory, 2).ok();
    files.Intercept({});
    if (run % kRunsPerCrash > 0) files.LosePower(LuckOf(run));

    absl::StatusOr<JobDirectory> next = JobDirectory::Open(files, "/out", job_, 7);
    ASSERT_OK(next.status()) << "run " << run;
    ASSERT_OK(next->Claim());
    if (next->newest() == nullptr && !promised) continue;
    const absl::StatusOr<Checkpoint> checkpoint = RollBack(*next);
    ASSERT_OK(checkpoint.status()) << "run " << run;
    EXPECT_GE(checkpoint->manifest().step(), finished ? 2 : 1);
    EXPECT_THAT(next->losses(), testing::IsEmpty()) << "run " << run;
  }
}

}  // namespace
}  // namespace paceline::storage_testing
