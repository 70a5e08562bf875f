#include "core/spec/test_support.h"

namespace paceline::spec_testing {
namespace {

const std::string kClaim = R"(apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data}
spec: {resources: {requests: {storage: 1Gi}}}
)";

const std::string kStoredJob = Edit("  name: job\n", R"(  name: job
  creationTimestamp: "2025-01-02T03:04:05Z"
  deletionGracePeriodSeconds: 0
  deletionTimestamp: "2025-01-02T04:04:05Z"
  finalizers: [foregroundDeletion]
  generateName: jo
  generation: 2
  managedFields: [{fieldsV1: {"f:spec": {.: {}}}, manager: kubectl}]
  ownerReferences: [{kind: Workflow, name: nightly}]
  resourceVersion: "262"
  selfLink: ""
  uid: 23007e2f-e651-4ba8-ba39-6ff9a0121f08
  annotations:
    kubectl.kubernetes.io/last-applied-configuration: |
      {"kind":"TrainingJob"}
)") + "status: {state: Succeeded, step: 10}\n";

std::string AsItem(const std::string& object) {
  return "- " + Replace(object, "\n", "\n  ") + "\n";
}

std::string AsList(const std::string& items, const std::string& kind = "List") {
  return "apiVersion: v1\nitems:\n" + items + "kind: " + kind +
         "\nmetadata: {resourceVersion: ''}\n";
}

TEST(Objects, TheJobIsFoundAmongWhatKubectlTakesAndPrints) {
  const std::string files[] = {
      kStoredJob,
      AsList(AsItem(kStoredJob)),
      AsList(AsItem(kStoredJob), "TrainingJobList"),
      AsList(AsItem(kClaim) + AsItem(kJob)),
      R"({"items": [)" + ToJson(Read(kJob)) + "]}",
      kClaim + "---\n" + kJob,
      "---\n" + kJob + "---\n# Source: chart\n---\n" + kClaim + "---\n",
      AsList(AsItem(kClaim)) + "---\n" + kJob,
  };
  for (const std::string& text : files) {
    EXPECT_EQ(Read(text).DebugString(), Read(kJob).DebugString()) << text;
  }
}

TEST(Objects, TheUsersOwnMetadataStays) {
  const std::string text =
      Replace(kStoredJob, "  annotations:\n",
              "  namespace: ml\n  labels: {uid: a}\n  annotations:\n    b: c\n");
  ExpectProto(Read(text).metadata(), R"pb(
    name: "job"
    namespace: "ml"
    labels { key: "uid" value: "a" }
    annotations { key: "b" value: "c" }
  )pb");
}

TEST(Objects, TheOthersAreNamedAndOverridesReachTheJob) {
  const Override seed = {"spec.seed", "7"};
  const JobFile file = ReadJobFile(kClaim + "---\n" + kJob, "job.yaml", {&seed, 1}).value();
  EXPECT_EQ(file.job.spec().seed(), 7);
  EXPECT_THAT(file.other_objects, testing::ElementsAre("PersistentVolumeClaim/data"));
}

TEST(Objects, NothingThatMayBeAJobIsPassedOver) {
  const std::string other = Edit("name: job", "name: other");
  ExpectEachRefused({
      {AsList(AsItem(kJob) + AsItem(other)),
       "15: TrainingJob/other is a second job, after TrainingJob/job on line 3; a file holds one"},
      {kJob + "---\n" + Replace(other, "TrainingJob", "Trainingjob"), "13: Trainingjob/other is a"},
      {kJob + "---\n" + Replace(other, "paceline.dev", "paceline"), "13: TrainingJob/other is a"},
      {kJob + "---\n  seed: 1\n", "13: this has no kind, so it is neither the job nor another"},
      {"seed: 1\n---\n" + kJob, "1: this has no kind"},
      {kClaim, "1: expected a TrainingJob, found only PersistentVolumeClaim/data"},
      {"{kind: List, items: []}",
       "1: expected a job with apiVersion, kind, metadata and spec, "
       "found nothing: the list is empty"},
  });
}

TEST(Objects, ProblemsHaveTheLinesOfTheWholeFile) {
  ExpectEachRefused({
      {kClaim + "---\n" + Edit("epochs", "epoch"), "11: spec.epoch: unknown field"},
      {kJob + "items: []\n", "12: items: unknown field"},
      {kClaim + "---\n" + kHead, "6: spec: is required"},
      {Edit("  name: job\n", "  name: job\n  uuid: a\n"), "5: metadata.uuid: unknown field"},
      {"a: &a 1\n" + kClaim + "---\n" + kJob + "  seed: *a\n", "18: invalid YAML: the referenced"},
  });
}

}  // namespace
}  // namespace paceline::spec_testing
