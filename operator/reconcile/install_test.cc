// Jobs in other images than ours, with uploads, with requirements, and with a store.
#include <gmock/gmock.h>

#include "operator/pod/layout.h"
#include "operator/reconcile/test_support.h"
#include "operator/upload/pieces.h"

namespace paceline::kube {
namespace {

class InstallTest : public JobInCluster {
 protected:
  void UseImage(const char* image) {
    Json main = *ParseYaml("resources: {limits: {memory: 1Gi, example.com/nic: 1}}", "test");
    main["image"] = image;
    spec()["workers"]["template"]["spec"]["containers"] = Json::array({main});
    spec()["scheduling"]["minWorkers"] = 2;
  }

  void UseRequirements() {
    UseImage("theirs");
    spec()["workers"]["upload"] = {{"sha256", "ab"}, {"bytes", kUploadPieceBytes + 1}};
    spec()["workers"]["requirements"] = "$(PACELINE_TOKEN).txt";
    job_["metadata"]["annotations"][kUploadedAnnotation] = "u";
  }

  Writes InitContainersOf(const char* process) {
    Writes names;
    for (const Json& each : At(PodOf(process), "spec", "initContainers")) {
      names.push_back(each["name"]);
    }
    return names;
  }

  std::string PinsOf(const char* process) {
    return TextAt(PodOf(process), "metadata", "annotations", kPinsAnnotation);
  }

  void FailOnceInstalled(int status, const std::string& words) {
    Settle();
    Exit("worker-0", status, words)["status"]["initContainerStatuses"] = *ParseYaml(
        R"([{name: paceline-install, state: {terminated: {exitCode: 0, message: "2.28\n"}}}])", "");
    Pass();
  }
};

TEST_F(InstallTest, OnlyPodsOfAnotherImageGetPacelineFromOurs) {
  UseImage("theirs");
  Settle();
  EXPECT_EQ(InitContainersOf("ps-0"), Writes{});
  ASSERT_EQ(InitContainersOf("worker-0"), Writes{kInstallContainer});
  const Json& pod = PodOf("worker-0")["spec"];
  EXPECT_EQ(pod["initContainers"][0]["image"], "paceline:1");
  EXPECT_EQ(Dump(pod["initContainers"][0]["resources"]), R"({"limits":{"memory":"1Gi"}})");
  EXPECT_EQ(pod["initContainers"][0]["securityContext"], pod["containers"][0]["securityContext"]);
  EXPECT_EQ(pod["containers"][0]["command"][0], kInstalledProgram);
}

TEST_F(InstallTest, AJobThatTrainedUnderAnEarlierReleaseGetsNoInitContainer) {
  UseImage("built-on-ours");
  job_["status"] = {{"steps", 9}, {"image", "paceline:0"}, {"secretName", "secret"}};
  Settle();
  EXPECT_EQ(InitContainersOf("worker-0"), Writes{});
  EXPECT_EQ(PodOf("worker-0")["spec"]["containers"][0]["command"][0], "paceline");
}

TEST_F(InstallTest, NoPodIsMadeUntilThisJobsUploadIsWhole) {
  UseRequirements();
  job_["metadata"]["annotations"][kUploadedAnnotation] = "of a job that was copied";
  EXPECT_EQ(Settle(), Writes{});
  EXPECT_THAT(Status("message"), testing::HasSubstr("waits for its upload"));
  job_["metadata"]["annotations"][kUploadedAnnotation] = "u";
  Settle();
  const Json& pod = PodOf("worker-1")["spec"];
  EXPECT_EQ(Find(pod["volumes"], "name", "paceline-upload")["projected"]["sources"].size(), 2);
  EXPECT_EQ(pod["containers"][0]["workingDir"], "/paceline/work");
  EXPECT_EQ(pod["initContainers"][1]["args"][2], "--requirement=$$(PACELINE_TOKEN).txt");
}

TEST_F(InstallTest, TheFirstVersionsReachEveryPodAndStay) {
  UseRequirements();
  Settle();
  EXPECT_EQ(PinsOf("worker-0"), "");
  pins_ = std::string("a==1");
  EXPECT_THAT(Pass(), testing::UnorderedElementsAre("pin worker-0", "pin worker-1"));
  pins_ = std::string("a==2");
  Evict(PodOf("worker-0"));
  EXPECT_EQ(Settle(), Writes{"create worker-0"});
  EXPECT_EQ(PinsOf("worker-0"), "a==1");
  EXPECT_EQ(PinsOf("worker-1"), "a==1");
}

TEST_F(InstallTest, AnotherImageHasItsRequirementsResolvedAfresh) {
  UseRequirements();
  pins_ = std::string("a==1");
  Settle();
  ASSERT_EQ(PinsOf("worker-0"), "a==1");
  pins_.reset();
  UseImage("newer");
  Settle();
  EXPECT_EQ(PinsOf("worker-0"), "");
}

TEST_F(InstallTest, ALibraryThatIsTooOldFailsTheJobAtOnce) {
  UseImage("theirs");
  FailOnceInstalled(
      1, "found\n" + std::string(kInstalledProgram) + ": version `GLIBC_2.28' not found");
  EXPECT_EQ(Status("state"), "Failed");
  EXPECT_THAT(Status("message"), testing::HasSubstr("too old: Paceline needs glibc 2.28"));
}

TEST_F(InstallTest, AScriptsOwnTroubleWithALibraryIsAnOrdinaryFailure) {
  UseImage("theirs");
  FailOnceInstalled(1, "ImportError: version `GLIBC_2.38' not found");
  EXPECT_EQ(restarts(), 1);
  EXPECT_NE(Status("state"), "Failed");
}

TEST_F(InstallTest, AJobWithAUrlHasNoClaimAndEveryProcessHasTheSecret) {
  spec()["storage"] = {{"url", "s3://bucket/job"}, {"secretName", "keys"}};
  RunUntilTraining();
  EXPECT_TRUE(claim_.is_null());
  EXPECT_EQ(Status("storageUrl"), "s3://bucket/job");
  EXPECT_FALSE(job_["status"].contains("claimName"));
  const Json& coordinator = PodOf("coordinator-0");
  EXPECT_TRUE(
      Find(coordinator["spec"]["volumes"], "name", "paceline-storage").contains("emptyDir"));
  const Json file =
      ParseJson(TextAt(coordinator, "metadata", "annotations", "paceline.dev/job-file"));
  EXPECT_EQ(Dump(At(file, "spec", "storage")), R"({"url":"s3://bucket/job"})");
  EXPECT_EQ(At(file, "spec", "coordinator", "diskBudget"), nullptr);
  for (const char* process : {"coordinator-0", "ps-0", "worker-1"}) {
    EXPECT_EQ(Dump(PodOf(process)["spec"]["containers"][0]["envFrom"]),
              R"([{"secretRef":{"name":"keys"}}])");
  }
  EXPECT_EQ(specs_["NetworkPolicy"]["policyTypes"], Json::array({"Ingress"}));

  spec()["storage"]["secretName"] = "renewed";
  EXPECT_THAT(Settle(), testing::Contains("create coordinator-0"));
}

TEST_F(InstallTest, APodThatHasServedFilesIsDeletedSoonAfterItsEnd) {
  RunUntilTraining();
  Json& reader = pods_["reader"] = *ParseYaml(R"(
      metadata: {name: reader, labels: {paceline.dev/role: files, paceline.dev/index: "7"},
                 annotations: {kubectl.kubernetes.io/default-container: paceline}}
      spec: {hostname: reader})",
                                              "test");
  Start(reader);
  now_ += absl::Hours(1);
  EXPECT_EQ(Pass(), Writes{});
  Terminate(reader, 0);
  now_ += absl::Minutes(1);
  EXPECT_EQ(Pass(), Writes{"delete worker-7"});
}

}  // namespace
}  // namespace paceline::kube
