#include "core/spec/bytes.h"

#include "core/spec/test_support.h"

namespace paceline::spec_testing {
namespace {

TEST(Bytes, AJobGivesSizesAsKubernetesDoes) {
  const std::pair<std::string, uint64_t> sizes[] = {
      {"20Gi", 21'474'836'480},      {"1.5Gi", 1'610'612'736},
      {".5Gi", 536'870'912},         {"1.1G", 1'100'000'000},
      {"2.G", 2'000'000'000},        {"1M", 1'000'000},
      {"1000k", 1'000'000},          {"2048Ki", 2'097'152},
      {"1Pi", uint64_t{1} << 50},    {"1E", 1'000'000'000'000'000'000},
      {"1Ei", uint64_t{1} << 60},    {"999Ei", uint64_t{1} << 62},
      {"129e6", 129'000'000},        {"1.5E+9", 1'500'000'000},
      {"1073741824", 1'073'741'824},
  };
  for (const auto& [text, bytes] : sizes) {
    const pb::TrainingJob job = Read(kJob, {"spec.workers.memoryBudget=" + text});
    EXPECT_EQ(ParseBytes(job.spec().workers().memory_budget()), bytes) << text;
  }
}

TEST(Bytes, ASizeThatIsNoQuantityOrHasLostItsUnitIsRefused) {
  for (const std::string text :
       {"16", "1.5", "500m", "0.5M", "999999", "0Gi", "-1Gi", "20GB", "1gi", "2000K", "2000ki",
        "1 Gi", "1,5Gi", "1e3M", "Gi", ".Gi", "inf"}) {
    EXPECT_THAT(ErrorOf(kJob, {"spec.coordinator.diskBudget=" + text}),
                EndsWith("must be a size of at least 1M, such as 512Mi, 1.5Gi or 20G, not \"" +
                         text + "\""));
  }
}

}  // namespace
}  // namespace paceline::spec_testing
