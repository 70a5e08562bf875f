#include "core/spec/test_support.h"

namespace paceline::spec_testing {
namespace {

TEST(Schema, DeclaresTheLimitsThatTheCodeReliesOn) {
  const auto rule = [](const std::string& name) {
    return spec::RuleOf(
        *pb::JobSpec::descriptor()->file()->pool()->FindFieldByName("paceline.pb." + name));
  };
  EXPECT_EQ(rule("JobSpec.epochs").max(), kMaxEpochs);
  EXPECT_EQ(rule("JobSpec.steps").max(), kMaxSteps);
  EXPECT_EQ(rule("JobSpec.batch_size").max(), kMaxBatchSize);
  EXPECT_EQ(rule("JobSpec.micro_batches").max(), kMaxMicroBatches);
  EXPECT_EQ(rule("Workers.replicas").max(), kMaxWorkers);
  EXPECT_EQ(rule("Workers.trainers").max(), kMaxTrainersPerWorker);
  EXPECT_EQ(rule("Workers.threads").max(), kMaxThreadsPerTrainer);
  EXPECT_EQ(rule("ParameterServers.replicas").max(), kMaxServers);
  EXPECT_EQ(rule("Synthetic.tensors").max_items(), kMaxTensors);
  EXPECT_EQ(rule("Synthetic.Tensor.shape").max_items(), kMaxRank);
  EXPECT_EQ(rule("Synthetic.Tensor.shape").max(), kMaxParameters);
  EXPECT_EQ(rule("Csv.reader_version").max(), kCsvReaderVersion);
  EXPECT_EQ(rule("JobSpec.script_rules").max(), kScriptRulesVersion);
}

TEST(Schema, TheReferencesJobsAreValid) {
  const std::string page = ReadSourceFile("docs/job.md");
  constexpr std::string_view kFence = "```yaml\n";
  int jobs = 0;
  for (size_t at = 0; (at = page.find(kFence, at)) != std::string::npos; ++jobs) {
    at += kFence.size();
    Read(page.substr(at, page.find("```", at) - at));
  }
  EXPECT_GT(jobs, 0);
}

}  // namespace
}  // namespace paceline::spec_testing
