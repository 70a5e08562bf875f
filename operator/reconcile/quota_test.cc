#include "operator/reconcile/quota.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace paceline::kube {
namespace {

using testing::ElementsAre;
using testing::Pair;

TEST(QuotaTest, APodAsksForTheMostThatItsContainersNeedAtAnyTime) {
  const Json pod = *ParseYaml(R"(
      spec:
        overhead: {cpu: 250m}
        initContainers:
        - {restartPolicy: Always, resources: {requests: {cpu: 500m, memory: 1Gi}}}
        - {resources: {requests: {cpu: 3}}}
        containers:
        - {resources: {requests: {cpu: "1.5"}, limits: {cpu: 8, memory: 1Gi, nvidia.com/gpu: "2"}}})",
                              "test");
  EXPECT_THAT(AmountsOf(pod, "requests"),
              ElementsAre(Pair("cpu", 3.75), Pair("memory", 0x1p31), Pair("nvidia.com/gpu", 2)));
  EXPECT_EQ(Quantity(3.75), "3750m");
}

TEST(QuotaTest, NamesTheQuotaThatHasNoRoomForAllOfThem) {
  const Pending pods[] = {
      {*ParseYaml("spec: {containers: [{resources: {requests: {cpu: 100m}}}]}", "test"), 3}};
  const auto check = [&](const std::string& quota) {
    return std::string(
        CheckRoom(*ParseYaml("[{metadata: {name: q}, " + quota + "}]", "test"), pods).message());
  };
  EXPECT_EQ(check("status: {hard: {cpu: 1}, used: {cpu: 700m}}"), "");
  EXPECT_EQ(check("status: {hard: {requests.cpu: 1}, used: {requests.cpu: 800m}}"),
            "exceeded quota: q: the job's first 3 pods need requests.cpu=300m at once, and 200m of "
            "1 is free");
  EXPECT_NE(check("status: {hard: {pods: 2}}"), "");
  EXPECT_EQ(check("status: {hard: {secrets: 1}, used: {secrets: 2}}"), "");
  EXPECT_EQ(check("spec: {scopes: [Terminating]}, status: {hard: {pods: 0}}"), "");
}

}  // namespace
}  // namespace paceline::kube
