#include "operator/reconcile/gpus.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "core/spec/job_spec.h"
#include "operator/reconcile/blueprint.h"

namespace paceline::kube {
namespace {

// A user's program, whose main container has these resources.
absl::StatusOr<Blueprint> DrawOn(const char* resources, const char* fields = "{}") {
  Json spec = *ParseYaml(fields, "test");
  if (!spec.contains("model")) spec["workers"]["command"] = {"train"};
  spec["workers"]["template"]["spec"]["containers"][0]["resources"] = *ParseYaml(resources, "test");
  return Blueprint::Draw({.key = {"ns", "job"}, .uid = "u", .spec = Dump(spec)}, {});
}

pb::JobSpec SpecOfCoordinator(const Blueprint& blueprint) {
  const Json pod = blueprint.MakePod({}, "pod");
  return ReadJob(TextAt(pod, "metadata", "annotations", "paceline.dev/job-file"), "")->spec();
}

std::string NvidiaDevicesOf(const Json& container) {
  return TextAt(Find(At(container, "env"), "name", "NVIDIA_VISIBLE_DEVICES"), "value");
}

constexpr const char* kOneGpu = "limits: {nvidia.com/gpu: 1}";
constexpr const char* kFourGpus = "limits: {nvidia.com/gpu: 4}";

TEST(AcceleratorLimitTest, MeansATrainerForEachGpuUnlessTheSpecSaysOtherwise) {
  for (const auto& [resources, fields, trainers] :
       std::vector<std::tuple<const char*, const char*, int>>{
           {kFourGpus, "{}", 4},
           {"limits: {nvidia.com/gpu: '4', cpu: 500m}", "gpu: {}", 4},
           {"limits: {nvidia.com/mig-1g.5gb: 2}", "{}", 2},
           {kFourGpus, "workers: {trainers: 1}", 1},
           {kFourGpus, "{workers: {trainers: 6}, gpu: {shared: true}}", 6},
           {"claims: [{name: gpus}]", "{workers: {trainers: 3}, gpu: {}}", 3}}) {
    const pb::JobSpec spec = SpecOfCoordinator(*DrawOn(resources, fields));
    EXPECT_TRUE(spec.has_gpu()) << resources << fields;
    EXPECT_EQ(spec.workers().trainers(), trainers) << resources << fields;
  }
  for (const char* resources : {"{}", "limits: {nvidia.com/gpu: 0}", "limits: [1]"}) {
    const pb::JobSpec spec = SpecOfCoordinator(*DrawOn(resources));
    EXPECT_FALSE(spec.has_gpu()) << resources;
    EXPECT_EQ(spec.workers().trainers(), 1) << resources;
  }
}

TEST(AcceleratorLimitTest, NamesWhatContradictsIt) {
  for (const auto& [resources, fields, problem] :
       std::vector<std::tuple<const char*, const char*, const char*>>{
           {kFourGpus, "workers: {trainers: 5}",
            "5 trainers need one each, and a worker's limit is 4"},
           {"{}", "gpu: {}", "spec.gpu: the workers have no GPU"},
           {"requests: {nvidia.com/gpu: 1}", "gpu: {shared: true}", "a limit of nvidia.com/gpu"},
           {"limits: {nvidia.com/gpu: 0.5}", "{}", "must be a whole number, not 0.5"},
           {"limits: {nvidia.com/gpu: -1}", "{}", "must be a whole number, not -1"},
           {"limits: {nvidia.com/gpu: 65}", "{}", "at most 64 trainers"},
           {kOneGpu,
            "{steps: 1, batchSize: 1, optimizer: {sgd: {}}, model: {synthetic: {tensors: [{}]}}}",
            "a built-in model trains on the CPU"}}) {
    EXPECT_THAT(DrawOn(resources, fields).status().ToString(), testing::HasSubstr(problem));
  }
}

TEST(AcceleratorLimitTest, ANewOneRestartsTheSameJobWithItsFirstMicroBatches) {
  const Blueprint before = *DrawOn(kFourGpus, "workers: {replicas: 3}");
  const Blueprint after = *DrawOn(kOneGpu, "workers: {replicas: 3}");
  EXPECT_NE(before.spec_hash(), after.spec_hash());
  const auto resumed = Resume(Resolve(SpecOfCoordinator(before)), SpecOfCoordinator(after));
  ASSERT_TRUE(resumed.ok()) << resumed.status();
  EXPECT_EQ(resumed->micro_batches(), 12);
  EXPECT_EQ(resumed->workers().trainers(), 1);
}

TEST(AcceleratorLimitTest, TheHashFollowsWhatIsImpliedAndNotHowItIsWritten) {
  EXPECT_NE(DrawOn(kOneGpu)->spec_hash(), DrawOn("{}")->spec_hash());
  EXPECT_EQ(DrawOn(kFourGpus)->spec_hash(),
            DrawOn(kFourGpus, "{workers: {trainers: 4}, gpu: {shared: false}}")->spec_hash());
}

TEST(AcceleratorLimitTest, OnlyThePodsThatHaveOneSeeGpusOrAreOpenToNccl) {
  const Blueprint blueprint = *DrawOn(kOneGpu, "parameterServers: {}");
  for (const pb::Role role : {pb::ROLE_COORDINATOR, pb::ROLE_PS, pb::ROLE_WORKER}) {
    const Json pod = blueprint.MakePod({role, 0}, "pod");
    const bool worker = role == pb::ROLE_WORKER;
    EXPECT_EQ(NvidiaDevicesOf(pod["spec"]["containers"][0]), worker ? "" : "void");
    EXPECT_EQ(pod["metadata"]["labels"].contains(kGpuLabel), worker);
  }
  const Json on_cpus = DrawOn("{}")->MakePod({pb::ROLE_WORKER, 0}, "pod");
  EXPECT_FALSE(on_cpus["metadata"]["labels"].contains(kGpuLabel));
}

TEST(AcceleratorLimitTest, GpusThatComeAnotherWayAreNotHidden) {
  for (const auto& [text, devices] : std::map<const char*, const char*>{
           {"resources: {limits: {nvidia.com/gpu: 0}}", "void"},
           {"resources: {limits: {nvidia.com/a100: 1}}", ""},
           {"resources: {claims: [{name: gpus}]}", ""},
           {"env: [{name: NVIDIA_VISIBLE_DEVICES, value: all}]", "all"}}) {
    Json container = *ParseYaml(text, "test");
    HideUnclaimedGpus(container);
    EXPECT_EQ(NvidiaDevicesOf(container), devices) << text;
    EXPECT_LE(At(container, "env").size(), 1) << text;
  }
}

}  // namespace
}  // namespace paceline::kube
