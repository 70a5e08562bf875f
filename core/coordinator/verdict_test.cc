#include "core/coordinator/verdict.h"

#include <gtest/gtest.h>

#include <initializer_list>
#include <string>

#include "core/coordinator/trust.h"

namespace paceline {
namespace {

using Verdicts = Verdict::Kind;

// Each list has the workers that gave one result. Each worker has one trainer.
pb::Mismatch Between(uint64_t step, std::initializer_list<std::initializer_list<uint32_t>> sides,
                     bool proven = true, uint64_t age = 0) {
  pb::Mismatch mismatch;
  mismatch.set_step(step);
  for (const auto& workers : sides) {
    pb::Mismatch::Opinion& opinion = *mismatch.add_opinions();
    opinion.mutable_fingerprint()->set_checksum(mismatch.opinions_size());
    for (const uint32_t worker : workers) {
      pb::Mismatch::Witness& witness = *opinion.add_witnesses();
      witness.set_process("worker-" + std::to_string(worker));
      witness.set_trainer(worker);
      witness.set_proven(proven);
      witness.set_age(age);
    }
  }
  return mismatch;
}

TEST(VerdictTest, AWorkerThatAloneDiffersAfterGoodChecksIsQuarantined) {
  const Verdict verdict = Judge(Between(500, {{0, 2, 3}, {1}}), {});
  EXPECT_EQ(verdict.kind, Verdicts::kQuarantine);
  EXPECT_EQ(verdict.suspect, "worker-1");
  EXPECT_FALSE(verdict.confirmed);
  EXPECT_EQ(verdict.findings.open_case().step(), 500);
}

TEST(VerdictTest, ANewWorkerIsQuarantinedOnlyIfAFreshTrainerDiffersToo) {
  const Verdict first = Judge(Between(7, {{1}, {0, 2}}, /*proven=*/false), {});
  EXPECT_EQ(first.kind, Verdicts::kInquire);
  const Verdict again = Judge(Between(1, {{0, 2}, {1}}, false), first.findings);
  EXPECT_EQ(again.kind, Verdicts::kQuarantine);
  EXPECT_TRUE(again.confirmed);
  EXPECT_EQ(Judge(Between(1, {{0, 1}, {2}}, false), first.findings).kind, Verdicts::kFail);
}

TEST(VerdictTest, WhatNoSingleMachineExplainsIsTheScripts) {
  EXPECT_EQ(Judge(Between(9, {{0}, {1}, {2}}), {}).kind, Verdicts::kFail);
  EXPECT_EQ(Judge(Between(9, {{0, 1}, {0, 1}}), {}).kind, Verdicts::kFail);
  pb::Mismatch other_data = Between(9, {{0, 2}, {1}});
  other_data.mutable_opinions(0)->mutable_fingerprint()->set_samples_checksum(4);
  other_data.mutable_opinions(1)->mutable_fingerprint()->set_samples_checksum(5);
  EXPECT_EQ(Judge(other_data, {}).kind, Verdicts::kFail);
}

TEST(VerdictTest, NoSecondWorkerIsQuarantinedWithoutProof) {
  pb::Findings findings;
  findings.add_quarantines()->set_worker(1);
  EXPECT_EQ(Judge(Between(900, {{0, 2}, {3}}), findings).kind, Verdicts::kInquire);
}

TEST(VerdictTest, TrainersThatKeepGoingWrongAtOneAgeFailTheJob) {
  const auto third = [](uint64_t age) {
    pb::Findings findings = Judge(Between(100, {{0}, {0}}, true, 90), {}).findings;
    findings = Judge(Between(200, {{0}, {0}}, true, 110), findings).findings;
    return Judge(Between(3000, {{0}, {0}}, true, age), findings).kind;
  };
  EXPECT_EQ(third(100), Verdicts::kFail);
  EXPECT_EQ(third(2800), Verdicts::kInquire);
}

TEST(VerdictTest, ATieGetsOneTrialWithFreshTrainers) {
  const Verdict tie = Judge(Between(50, {{0, 0}, {1, 1}}), {});
  EXPECT_EQ(tie.kind, Verdicts::kInquire);
  EXPECT_EQ(Judge(Between(50, {{0, 0}, {1, 1}}), tie.findings).kind, Verdicts::kFail);
}

TEST(VerdictTest, AWorkerThatMissesItsInquiryIsStillFoundOut) {
  pb::Findings findings = Judge(Between(1, {{1}, {0, 2}}, /*proven=*/false), {}).findings;
  findings.clear_open_case();
  const Verdict later = Judge(Between(9, {{1}, {0, 2}}, false), findings);
  EXPECT_EQ(later.kind, Verdicts::kQuarantine);
  EXPECT_FALSE(later.confirmed);
}

TEST(TrustTest, ItWaitsForEachTrainerWhoseWorkHasCountedUnlessThatIsGone) {
  Trust trust(Step{0}, /*trainers=*/2);
  bool is_gone = false;
  const auto check = [&](uint64_t step, std::initializer_list<uint32_t> passed) {
    pb::StepRecord record;
    record.set_step(step);
    record.mutable_check()->set_whole(true);
    record.mutable_check()->mutable_passed()->Add(passed.begin(), passed.end());
    trust.OnRecord(record, [&](uint32_t) { return is_gone; });
    return uint64_t{trust.trusted()};
  };
  EXPECT_EQ(check(100, {0, 1}), 99);
  pb::StepRecord unchecked;
  unchecked.add_contributions()->set_trainer(1);
  trust.OnRecord(unchecked, [](uint32_t) { return false; });
  EXPECT_EQ(check(200, {0}), 99);
  is_gone = true;
  EXPECT_EQ(check(300, {0}), 299);
}

}  // namespace
}  // namespace paceline
