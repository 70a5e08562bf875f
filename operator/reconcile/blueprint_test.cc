#include "operator/reconcile/blueprint.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "core/spec/bytes.h"

namespace paceline::kube {
namespace {

absl::StatusOr<Blueprint> DrawWith(const char* worker_template) {
  const Json workers = {{"command", {"train", "$(PACELINE_TOKEN)"}},
                        {"template", *ParseYaml(worker_template, "test")}};
  return Blueprint::Draw({.key = {"ns", "job"}, .uid = "u", .spec = Dump({{"workers", workers}})},
                         {.image = "ours"});
}

Json WorkerFrom(const char* worker_template) {
  return DrawWith(worker_template)->MakePod({pb::ROLE_WORKER, 1}, "pod");
}

Blueprint DrawSpec(const char* fields) {
  Json spec = *ParseYaml(fields, "test");
  spec["workers"]["command"] = {"train"};
  return *Blueprint::Draw({.key = {"ns", "job"}, .uid = "u", .spec = Dump(spec)}, {});
}

TEST(BlueprintTest, HasServersOnlyIfTheStrategyMayNeedThem) {
  for (const auto& [fields, servers] : std::map<const char*, uint32_t>{
           {"{}", 0},
           {"parameterServers: {replicas: 0}", 0},
           {"{strategy: allreduce, parameterServers: {replicas: 2}}", 0},
           {"parameterServers: {}", 1},
           {"strategy: hybrid", 1},
           {"parameterServers: {replicas: 2}", 2}}) {
    EXPECT_EQ(DrawSpec(fields).Replicas(pb::ROLE_PS), servers) << fields;
  }
  EXPECT_NE(DrawSpec("{}").spec_hash(), DrawSpec("parameterServers: {}").spec_hash());
}

TEST(BlueprintTest, AQuarantinedWorkerAvoidsItsNodeWhicheverTermItSatisfies) {
  const auto terms_of = [](const char* affinity, uint32_t worker) {
    Job job{.key = {"ns", "job"}, .uid = "u"};
    const Json pod = {{"spec", {{"affinity", *ParseYaml(affinity, "test")}}}};
    job.spec = Dump({{"workers", {{"command", {"train"}}, {"replicas", 2}, {"template", pod}}}});
    pb::TrainingJobStatus::Quarantine& quarantine = *job.status.add_quarantines();
    quarantine.set_process("worker-1");
    quarantine.set_node("bad");
    Json made = Blueprint::Draw(job, {})->MakePod({pb::ROLE_WORKER, worker}, "pod");
    return made["spec"]["affinity"]["nodeAffinity"]
               ["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"];
  };
  const Json avoids = *ParseYaml("[{key: metadata.name, operator: NotIn, values: [bad]}]", "test");
  EXPECT_EQ(terms_of("{}", 0), nullptr);
  EXPECT_EQ(terms_of("{}", 1), Json::array({{{"matchFields", avoids}}}));
  const Json terms = terms_of(R"(nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {
      nodeSelectorTerms: [{matchExpressions: [{key: a, operator: Exists}]},
                          {matchExpressions: [{key: b, operator: Exists}]}]}})",
                              1);
  ASSERT_EQ(terms.size(), 2);
  for (const Json& term : terms) {
    EXPECT_EQ(term["matchFields"], avoids);
    EXPECT_EQ(term["matchExpressions"].size(), 1);
  }
}

TEST(BlueprintTest, AChoiceThatKubectlDroppedFailsOnlyAJobThatHasNotTrained) {
  const auto draw = [](const char* applied_schedule, const char* stored_schedule, Json status) {
    Json job = *ParseYaml(R"(spec: {steps: 9, batchSize: 1, model: {synthetic: {tensors: [{}]}},
                                    optimizer: {sgd: {}}, seed: null})",
                          "test");
    job["spec"]["optimizer"]["schedule"] = *ParseYaml(applied_schedule, "test");
    const std::string applied = Dump(job);
    job["metadata"] = {
        {"name", "job"},
        {"annotations", {{"kubectl.kubernetes.io/last-applied-configuration", applied}}}};
    job["spec"].erase("seed");
    job["spec"]["optimizer"]["schedule"] = *ParseYaml(stored_schedule, "test");
    job["status"] = std::move(status);
    return Blueprint::Draw(Job::Decode(job), {}).status();
  };
  EXPECT_THAT(std::string(draw("cosine:", "{}", Json::object()).message()),
              testing::StartsWith("spec.optimizer.schedule.cosine has no value"));
  EXPECT_TRUE(draw("cosine:", "{}", {{"steps", 9}}).ok());
  EXPECT_TRUE(draw("cosine:", "cosine: {}", Json::object()).ok());
  EXPECT_TRUE(draw("warmupSteps:", "{}", Json::object()).ok());
}

TEST(BlueprintTest, AWorkerListensForTensorsAndIsToldItsMemoryLimit) {
  const Json main = WorkerFrom("{}")["spec"]["containers"][0];
  EXPECT_THAT(Dump(main["args"]), testing::HasSubstr("--tcp-port=7402"));
  EXPECT_EQ(Find(main["ports"], "name", "paceline-tcp")["containerPort"], 7402);
  EXPECT_EQ(TextAt(Find(main["env"], "name", "PACELINE_MEMORY_LIMIT"), "valueFrom",
                   "resourceFieldRef", "resource"),
            "limits.memory");
}

TEST(BlueprintTest, ProbesFollowTheHeartbeat) {
  const auto pod = [](const char* fields) {
    return DrawSpec(fields).MakePod({pb::ROLE_WORKER, 0}, "pod")["spec"];
  };
  EXPECT_EQ(pod("{}")["containers"][0]["livenessProbe"]["periodSeconds"], 5);
  EXPECT_EQ(pod("heartbeatSeconds: 4")["containers"][0]["livenessProbe"]["periodSeconds"], 20);
}

TEST(BlueprintTest, EveryRoleIsToldToLogJsonOnlyIfTheJobAsks) {
  for (const pb::Role role : {pb::ROLE_COORDINATOR, pb::ROLE_PS, pb::ROLE_WORKER}) {
    const auto format = [&](const char* fields) {
      const Json main = DrawSpec(fields).MakePod({role, 0}, "pod")["spec"]["containers"][0];
      return TextAt(Find(main["env"], "name", "PACELINE_LOG_FORMAT"), "value");
    };
    EXPECT_EQ(format("logFormat: json"), "json");
    EXPECT_EQ(format("{}"), "");
  }
  EXPECT_NE(DrawSpec("logFormat: json").spec_hash(), DrawSpec("{}").spec_hash());
  EXPECT_EQ(DrawSpec("logFormat: text").spec_hash(), DrawSpec("{}").spec_hash());
}

TEST(BlueprintTest, TheDiskBudgetIsTheSizeOfOurClaimUnlessGiven) {
  for (const auto& [fields, budget] : std::map<const char*, std::string>{
           {"{}", "10Gi"},
           {"storage: {size: 3Gi}", "3Gi"},
           {"storage: {claimName: mine}", ""},
           {"storage: {size: 1.5Gi}", "1.5Gi"},
           {"storage: {size: 2000000000}", "2000000000"},
           {"{storage: {size: 3Gi}, coordinator: {diskBudget: 5Gi}}", "5Gi"}}) {
    const Json pod = DrawSpec(fields).MakePod({}, "pod");
    const Json file = ParseJson(TextAt(pod, "metadata", "annotations", "paceline.dev/job-file"));
    EXPECT_EQ(TextAt(file, "spec", "coordinator", "diskBudget"), budget) << fields;
  }
}

TEST(BlueprintTest, KeepsAllOfATemplate) {
  const char* text = R"(
      metadata: {labels: {team: a}, annotations: {note: b}}
      spec:
        tolerations: [{key: gpu}]
        volumes: [{name: data, emptyDir: {}}]
        containers:
        - name: mine
          image: theirs
          env: [{name: A, value: "1"}]
          resources: {limits: {nvidia.com/gpu: 1}}
          livenessProbe: {exec: {command: [check]}}
        - {name: sidecar, image: proxy})";
  const Json pod = WorkerFrom(text);
  for (const Json& change : Json::diff(*ParseYaml(text, "test"), pod)) {
    EXPECT_EQ(change["op"], "add") << change;
  }
  EXPECT_EQ(pod["spec"]["containers"][0]["args"][0], "worker");
  EXPECT_FALSE(pod["spec"]["containers"][1].contains("args"));
  EXPECT_EQ(Dump(pod).find("persistentVolumeClaim"), std::string::npos);
}

TEST(BlueprintTest, GivesAUsersProgramSharedMemoryUnlessItsTemplateDoes) {
  const Json spec = WorkerFrom("{}")["spec"];
  EXPECT_EQ(Dump(spec["volumes"]), R"([{"emptyDir":{"medium":"Memory"},"name":"paceline-shm"}])");
  EXPECT_EQ(Dump(spec["containers"][0]["volumeMounts"]),
            R"([{"mountPath":"/dev/shm","name":"paceline-shm"}])");
  for (const Json& pod :
       {WorkerFrom("spec: {containers: [{volumeMounts: [{name: a, mountPath: /dev/shm}]}]}"),
        WorkerFrom("spec: {containers: [{volumeMounts: [{name: a, mountPath: /dev/shm/}]}]}"),
        WorkerFrom("spec: {hostIPC: true}"), DrawWith("{}")->MakePod({pb::ROLE_PS, 0}, "pod")}) {
    EXPECT_FALSE(pod["spec"].contains("volumes")) << pod;
  }
}

TEST(BlueprintTest, FindsTheMainContainerOrAddsIt) {
  for (const char* text : {"spec: {containers: [{name: a, image: x}, {name: paceline}]}",
                           "spec: {containers: [{name: a, image: x, command: [tail]}]}"}) {
    const Json main = WorkerFrom(text)["spec"]["containers"][1];
    EXPECT_EQ(main["name"], "paceline");
    EXPECT_EQ(main["image"], "ours");
    EXPECT_EQ(main["command"][0], "paceline");
  }
}

TEST(BlueprintTest, ATemplateCannotChangeWhoseAPodIs) {
  const Pod pod = Pod::Decode(WorkerFrom(R"(metadata:
      {namespace: other, ownerReferences: [], labels: {paceline.dev/job: x, paceline.dev/role: ps}})"));
  EXPECT_EQ(pod.key, (JobKey{"ns", "job"}));
  EXPECT_EQ(pod.job_uid, "u");
  EXPECT_EQ(pod.place.Name(), "worker-1");
}

TEST(BlueprintTest, DoesNotContradictATemplateThatAsksForRoot) {
  const Json security = WorkerFrom(
      "spec: {securityContext: {runAsUser: 0}}")["spec"]["containers"][0]["securityContext"];
  EXPECT_FALSE(security.contains("runAsUser"));
  EXPECT_FALSE(security.contains("runAsNonRoot"));
}

TEST(BlueprintTest, NamesOnlyAUserOfItsOwnChoosing) {
  const auto home = [](const char* text) {
    return TextAt(Find(WorkerFrom(text)["spec"]["containers"][0]["env"], "name", "HOME"), "value");
  };
  EXPECT_EQ(home("{}"), "/tmp");
  EXPECT_EQ(home("spec: {containers: [{env: [{name: HOME, value: /work}]}]}"), "/work");
  EXPECT_EQ(home("spec: {securityContext: {runAsUser: 1000}}"), "");
}

TEST(BlueprintTest, LeavesALostNodeSoonUnlessTheTemplateSaysOtherwise) {
  const auto tolerations = [](const char* text) { return WorkerFrom(text)["spec"]["tolerations"]; };
  EXPECT_EQ(tolerations("spec: {tolerations: [{key: spot}]}")[1]["tolerationSeconds"], 5);
  EXPECT_EQ(tolerations("spec: {tolerations: [{key: node.kubernetes.io/unreachable}]}").size(), 1);
  EXPECT_EQ(tolerations("spec: {tolerations: [{operator: Exists}]}").size(), 1);
}

TEST(BlueprintTest, RequestsTheMemoryOfAModelThatTheSpecShowsUnlessTheTemplateSays) {
  const Json spec = *ParseYaml(R"(
      {steps: 1, batchSize: 2, optimizer: {adam: {}},
       model: {synthetic: {tensors: [{shape: [268435456]}],
                           tables: [{rows: 1024, width: 4, ids: 1}]}},
       coordinator: {template: {spec: {containers: [{resources: {limits: {memory: 1Gi}}}]}}}})",
                               "test");
  const Blueprint blueprint = *Blueprint::Draw({.key = {"ns", "job"}, .spec = Dump(spec)}, {});
  const auto request = [&](pb::Role role) {
    const Json main = blueprint.MakePod({role, 0}, "pod")["spec"]["containers"][0];
    return ParseBytes(TextAt(main, "resources", "requests", "memory"));
  };
  EXPECT_GT(request(pb::ROLE_WORKER), uint64_t{3} << 30);  // The weights and two moments.
  EXPECT_EQ(request(pb::ROLE_COORDINATOR), 0);
}

TEST(BlueprintTest, KeepsTheUsersTextFromWhereKubernetesExpandsIt) {
  const Json pod = DrawWith("{}")->MakePod({}, "pod");
  EXPECT_THAT(Dump(pod["metadata"]), testing::HasSubstr("$(PACELINE_TOKEN)"));
  EXPECT_THAT(Dump(pod["spec"]), testing::Not(testing::HasSubstr("$(PACELINE_TOKEN)")));
}

TEST(BlueprintTest, NamesWhatIsWrongWithATemplate) {
  for (const auto& [text, problem] : std::map<const char*, const char*>{
           {"containers: []", "has metadata and spec, not \"containers\""},
           {"spec: 1", "spec must be a mapping"},
           {"spec: {containers: {name: a}}", "containers must be a list"},
           {"spec: {containers: [a]}", "a container must be a mapping"},
           {"spec: {containers: [{resources: 7}]}", "resources must be a mapping"},
           {"spec: {containers: [{env: {A: b}}]}", "env must be a list"},
           {"spec: {containers: [{name: paceline, args: [a]}]}", "use workers.command"}}) {
    EXPECT_THAT(
        DrawWith(text).status().ToString(),
        testing::AllOf(testing::HasSubstr("spec.workers.template: "), testing::HasSubstr(problem)));
  }
}

TEST(BlueprintTest, ListsASpecsProblemsWithoutLineNumbers) {
  const auto blueprint = Blueprint::Draw({.key = {"ns", "job"}, .spec = R"({"steps": 1})"}, {});
  EXPECT_THAT(
      std::string(blueprint.status().message()),
      testing::StartsWith("spec.model: is required without workers.command\nspec.optimizer: "));
}

}  // namespace
}  // namespace paceline::kube
