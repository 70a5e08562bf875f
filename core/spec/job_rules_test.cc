#include <string>
#include <vector>

#include "core/spec/job_spec.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace paceline {
namespace {

constexpr char kRecommenderJob[] = R"(apiVersion: paceline.dev/v1alpha1
kind: TrainingJob
metadata: {name: job}
spec:
  steps: 5
  batchSize: 8
  model: {recommender: {embeddings: [{column: user}], target: rating}}
  data: {csv: {train: a.csv}}
  optimizer: {adagrad: {}}
)";

// What is wrong with that job after these changes to its spec, without the place of the first line.
std::string ProblemsAfter(const std::vector<Override>& changes) {
  std::vector<Override> overrides = changes;
  for (Override& change : overrides) change.path = "spec." + change.path;
  const std::string message(ReadJob(kRecommenderJob, "job.yaml", overrides).status().message());
  return message.empty() ? "" : message.substr(message.find(": spec") + 2);
}

std::string ProblemsOfSynthetic(const std::string& fields, const std::string& optimizer = "sgd") {
  return ProblemsAfter({{"data", "null"},
                        {"model.synthetic", "{" + fields + "}"},
                        {"optimizer." + optimizer, "{}"}});
}

TEST(JobRules, EachModelTakesItsOwnKindOfData) {
  EXPECT_EQ(ProblemsAfter({}), "");
  EXPECT_EQ(ProblemsAfter({{"data", "null"}}), "spec.data: is required by model.recommender");
  EXPECT_EQ(ProblemsAfter({{"data.idx.directory", "a"}}),
            "spec.data.idx: model.recommender reads data.csv");
  EXPECT_EQ(ProblemsAfter({{"model.mlp", "{}"}}), "spec.data.csv: model.mlp reads data.idx");
}

TEST(JobRules, TablesTakeOnlyOptimizersThatUpdateSingleRows) {
  for (const char* fine : {"{sgd: {weightDecay: 1}}", "{adam: {weightDecay: 1, amsgrad: false}}"}) {
    EXPECT_EQ(ProblemsAfter({{"optimizer", fine}}), "");
  }
  EXPECT_EQ(ProblemsAfter({{"optimizer.sgd.momentum", "0.9"}}),
            "spec.optimizer.sgd.momentum: must be 0 for a model with tables");
  EXPECT_EQ(ProblemsAfter({{"optimizer.adam.amsgrad", "true"}}),
            "spec.optimizer.adam.amsgrad: must be false for a model with tables");
  for (const std::string name : {"adamw", "rmsprop"}) {
    const std::string problem =
        "spec.optimizer." + name + ": cannot train tables; use sgd, adagrad or adam";
    EXPECT_EQ(ProblemsAfter({{"optimizer." + name, "{}"}}), problem);
    EXPECT_EQ(ProblemsOfSynthetic("tables: [{rows: 1, width: 1, ids: 1}]", name), problem);
    EXPECT_EQ(ProblemsOfSynthetic("tensors: [{}], tables: []", name), "");
  }
}

TEST(JobRules, ASyntheticTablesFieldsFitTogether) {
  const std::pair<std::string, std::string> cases[] = {
      {"rows: 9, distribution: zipf, admitAfter: 1", ""},
      {"rows: 274877906944, keyed: true", ""},
      {"keyed: true, distribution: new, admitAfter: 2, evictAfter: 3", ""},
      {"keyed: true", "[0].rows: is required without distribution: new"},
      {"keyed: true, distribution: new, rows: 9",
       "[0].rows: cannot be given with distribution: new, whose ids never end"},
      {"distribution: new", "[0].distribution: new needs keyed: true"},
      {"rows: 9, admitAfter: 2", "[0].admitAfter: needs keyed: true"},
      {"rows: 9, evictAfter: 2", "[0].evictAfter: needs keyed: true"},
      {"rows: 0", "[0].rows: must be at least 1, not 0"},
      {"distribution: now", "[0].distribution: expected uniform, zipf or new, found \"now\""},
      {"rows: 137438953473",
       ": a model may have at most 274877906944 parameters, not 274877906946"},
  };
  for (const auto& [fields, problem] : cases) {
    EXPECT_EQ(ProblemsOfSynthetic("tables: [{width: 2, ids: 0, " + fields + "}]"),
              problem.empty() ? "" : "spec.model.synthetic.tables" + problem);
  }
  EXPECT_EQ(ProblemsOfSynthetic("tables: []"),
            "spec.model.synthetic.tensors: must not be empty without tables");
}

TEST(JobRules, ADefaultInAListEqualsOneLeftOutOnResuming) {
  const auto with_width = [](const char* width) {
    const Override change = {"spec.model.recommender.embeddings[0].width", width};
    return ReadJob(kRecommenderJob, "job.yaml", {&change, 1}).value().spec();
  };
  const pb::JobSpec recorded = Resolve(with_width("null"));
  EXPECT_TRUE(Resume(recorded, with_width("16")).ok());
  EXPECT_FALSE(Resume(recorded, with_width("8")).ok());
}

TEST(JobRules, OnlyStrategiesWithServersNeedOne) {
  const auto problems = [](const char* strategy, const char* servers) {
    return ProblemsAfter({{"strategy", strategy}, {"parameterServers.replicas", servers}});
  };
  for (const char* strategy : {"ps", "hybrid"}) {
    EXPECT_EQ(problems(strategy, "0"),
              "spec.parameterServers.replicas: must be at least 1 with strategy ps or hybrid; "
              "allreduce needs no servers");
    EXPECT_EQ(problems(strategy, "null"), "");
  }
  EXPECT_EQ(problems("auto", "0"), "");
  EXPECT_EQ(problems("allreduce", "0"), "");
  EXPECT_EQ(problems("allreduce", "3"), "");
}

TEST(JobRules, OnlySyncRunsWithoutServers) {
  EXPECT_EQ(ProblemsAfter({{"mode", "async"}, {"strategy", "ps"}}), "");
  for (const char* strategy : {"allreduce", "hybrid"}) {
    EXPECT_EQ(ProblemsAfter({{"mode", "async"}, {"strategy", strategy}}),
              "spec.strategy: must be ps or auto, unless the mode is sync");
  }
  EXPECT_EQ(ProblemsAfter({{"mode", "async"}, {"parameterServers.replicas", "0"}}),
            "spec.parameterServers.replicas: must be at least 1, unless the mode is sync");
}

TEST(JobRules, TablesNeedAModeThatPushesGradients) {
  const std::string problem =
      "spec.model.recommender: has tables, which need mode: sync, or async with push: gradient";
  EXPECT_EQ(ProblemsAfter({{"mode", "async"}}), "");
  EXPECT_EQ(ProblemsAfter({{"mode", "async"}, {"async.push", "delta"}}), problem);
  EXPECT_EQ(ProblemsAfter({{"mode", "easgd"}}), problem);
  EXPECT_EQ(ProblemsAfter({{"mode", "diloco"}}), problem);
}

TEST(JobRules, TheDefaultMovingRateIsThatOfTheFirstSpec) {
  const auto with_workers = [](const char* replicas) {
    const std::vector<Override> changes = {{"spec.mode", "easgd"},
                                           {"spec.data", "null"},
                                           {"spec.model.synthetic", "{tensors: [{}]}"},
                                           {"spec.workers.replicas", replicas}};
    return ReadJob(kRecommenderJob, "job.yaml", changes).value().spec();
  };
  const pb::JobSpec recorded = Resolve(with_workers("3"));
  EXPECT_DOUBLE_EQ(recorded.easgd().moving_rate(), 0.9 / (10 * 3));
  EXPECT_EQ(Resume(recorded, with_workers("5")).value().easgd().moving_rate(),
            recorded.easgd().moving_rate());
}

}  // namespace
}  // namespace paceline
