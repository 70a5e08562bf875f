#include "core/spec/test_support.h"

namespace paceline::spec_testing {
namespace {

TEST(Resolve, WritesOutWhatMayNeverChange) {
  ExpectProto(Resolve(Read(kSynthetic).spec()), R"pb(
    seed: 0
    steps: 10
    batch_size: 8
    micro_batches: 2
    mode: MODE_SYNC
    strategy: STRATEGY_ALLREDUCE
    gradients: GRADIENT_FORMAT_FP32
    workers { threads: 1 }
    model {
      synthetic {
        tensors { shape: [ 4, 3 ] }
        gradient: GRADIENT_QUADRATIC
      }
    }
    optimizer {
      sgd { lr: 0.001 momentum: 0 dampening: 0 weight_decay: 0 nesterov: false }
      lr_scaling: LR_SCALING_NONE
    }
  )pb");
}

TEST(Resolve, GivesEachTrainerAMicroBatchWithinTheLimits) {
  const auto pieces = [](const std::string& text, const Sets& sets) {
    return Resolve(Read(text, sets).spec()).micro_batches();
  };
  EXPECT_EQ(pieces(kJob, {"spec.workers={replicas: 3, trainers: 5}"}), 15);
  EXPECT_EQ(pieces(kJob, {"spec.workers.replicas=300"}), 256);
  EXPECT_EQ(pieces(kJob, {"spec.microBatches=7"}), 7);
  EXPECT_EQ(pieces(kProgram, {"spec.workers.replicas=4096", "spec.workers.trainers=64"}), 4096);
}

absl::StatusOr<pb::JobSpec> ResumeWith(const std::string& text, const Sets& sets) {
  return Resume(Resolve(Read(text).spec()), Read(text, sets).spec());
}

TEST(Resume, AcceptsTheSameJobOnOtherProcesses) {
  const Sets sets = {
      "spec.workers={replicas: 5, trainers: 2, threads: 1, template: {a: b}}",
      "spec.parameterServers={replicas: 3, template: {a: b}}",
      "spec.transport=grpc",
      "spec.checkpoint={everySteps: 1, keep: 9}",
      "spec.backoffLimit=0",
      "spec.stepTimeoutSeconds=1",
      "spec.suspend=true",
      "spec.storage.claimName=runs",
      "spec.model.synthetic.computeMilliseconds=50",
      "spec.model.synthetic.slowTrainers=[1]",
      "spec.model.synthetic.slowdown=2",
      "spec.seed=0",
      "spec.strategy=auto",
      "spec.optimizer={sgd: {lr: 1e-3, momentum: 0}, schedule: {warmupSteps: 0}}",
  };
  const absl::StatusOr<pb::JobSpec> spec = ResumeWith(kSynthetic, sets);
  ASSERT_TRUE(spec.ok()) << spec.status();
  EXPECT_EQ(spec->micro_batches(), 2);
  EXPECT_EQ(spec->strategy(), pb::STRATEGY_ALLREDUCE);
  EXPECT_EQ(spec->workers().replicas(), 5);
  EXPECT_EQ(spec->transport(), pb::TRANSPORT_GRPC);
  EXPECT_TRUE(Resume(*spec, Read(kSynthetic).spec()).ok());
}

TEST(Resume, KeepsTheCsvReaderThatTheJobBeganWith) {
  const pb::JobSpec requested =
      Read(kJob, {"spec.model.recommender={embeddings: [{column: a}], target: b}",
                  "spec.data.csv.train=a.csv"})
          .spec();
  const auto version = [](const pb::JobSpec& spec) { return spec.data().csv().reader_version(); };
  pb::JobSpec recorded = Resolve(requested);
  EXPECT_EQ(version(recorded), 2);
  EXPECT_EQ(version(Resume(recorded, requested).value()), 2);

  recorded.mutable_data()->mutable_csv()->clear_reader_version();
  const pb::JobSpec resumed = Resume(recorded, requested).value();
  EXPECT_EQ(version(resumed), 1);
  EXPECT_EQ(version(Resume(resumed, requested).value()), 1);
  EXPECT_THAT(Resume(recorded, Resolve(requested)).status().ToString(),
              EndsWith("spec.data.csv.readerVersion: was 1, is now 2"));
}

TEST(Resume, KeepsTheRulesThatAScriptBeganUnder) {
  const pb::JobSpec requested = Read(kProgram).spec();
  pb::JobSpec recorded = Resolve(requested);
  EXPECT_EQ(recorded.script_rules(), 2);
  EXPECT_EQ(Resume(recorded, requested).value().script_rules(), 2);

  recorded.clear_script_rules();
  const pb::JobSpec resumed = Resume(recorded, requested).value();
  EXPECT_EQ(resumed.script_rules(), 1);
  EXPECT_EQ(Resume(resumed, requested).value().script_rules(), 1);
  EXPECT_THAT(Resume(recorded, Resolve(requested)).status().ToString(),
              EndsWith("spec.scriptRules: was 1, is now 2"));
}

TEST(Resume, NamesEveryDifferenceWithBothValues) {
  const std::pair<Sets, std::string> cases[] = {
      {{"spec.seed=2", "spec.microBatches=4"},
       "spec.seed: was 0, is now 2\nspec.microBatches: was 2, is now 4"},
      {{"spec.steps=9"}, "spec.epochs: was 5, is now left out\nspec.steps: was left out, is now 9"},
      {{"spec.workers.threads=2"}, "spec.workers.threads: was 1, is now 2"},
      {{"spec.initFrom=a"}, R"(spec.initFrom: was left out, is now "a")"},
      {{"spec.model.mlp.hidden=[256]"}, "spec.model.mlp.hidden: was [256,128], is now [256]"},
      {{"spec.data.idx.directory=b"}, R"(spec.data.idx.directory: was "/data", is now "b")"},
      {{"spec.optimizer.adamw={}"}, "spec.optimizer: was adam, is now adamw"},
      {{"spec.optimizer.adam.beta1=0.8"}, "spec.optimizer.adam.beta1: was 0.9, is now 0.8"},
      {{"spec.optimizer.clipGradNorm=1"}, "spec.optimizer.clipGradNorm: was left out, is now 1"},
      {{"spec.optimizer.schedule.cosine={}"},
       "spec.optimizer.schedule: was left out, is now cosine"},
  };
  for (const auto& [sets, differences] : cases) {
    const absl::Status status = ResumeWith(kJob, sets).status();
    EXPECT_TRUE(absl::IsFailedPrecondition(status));
    EXPECT_THAT(std::string(status.message()), EndsWith("cannot change:\n" + differences));
  }
  EXPECT_THAT(
      ResumeWith(Edit("256, 128", Repeat("8, ", 500) + "77"), {"spec.model.mlp.hidden[500]=99"})
          .status()
          .ToString(),
      testing::ContainsRegex(R"(was \.\.\.[8,]*77\], is now \.\.\.[8,]*99\])"));
}

}  // namespace
}  // namespace paceline::spec_testing
