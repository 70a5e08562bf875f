#include "core/spec/test_support.h"

namespace paceline::spec_testing {
namespace {

TEST(ReadJob, ReadsTheExample) {
  ExpectProto(Read(ReadSourceFile("examples/fashion-mnist.yaml")), R"pb(
    api_version: "paceline.dev/v1alpha1"
    kind: "TrainingJob"
    metadata { name: "fashion-mnist" }
    spec {
      seed: 1
      epochs: 5
      batch_size: 256
      micro_batches: 4
      mode: MODE_SYNC
      strategy: STRATEGY_PS
      transport: TRANSPORT_AUTO
      workers { replicas: 2 trainers: 1 threads: 1 }
      parameter_servers { replicas: 2 }
      model { mlp { hidden: [ 256, 128 ] } }
      data { idx { directory: "/usr/share/datasets/fashion-mnist" } }
      optimizer { adam { lr: 0.001 } }
      checkpoint { every_steps: 200 }
    }
  )pb");
}

TEST(ReadJob, ReadsEverySpellingLikeTheCleanFile) {
  const pb::TrainingJob clean = Read(kJob);
  const std::string spellings[] = {
      "\xEF\xBB\xBF" + kJob,
      Utf16(u"\ufeff" + Widen(Edit("\n", "\r\n")), false),
      Utf16(u"\ufeff" + Widen(kJob), true),
      Edit("\n", "\r\n"),
      Edit("\n", "\r"),
      Edit("\n", " \t\n\n"),
      Edit("\n", "\n\t\n"),
      Edit("\n", "\n\t# note\n"),
      Edit(": ", ":\t"),
      kJob.substr(0, kJob.size() - 1),
      "---\n" + kJob,
      "%YAML 1.2\n---\n" + kJob + "...\n",
      "---\n# nothing\n---\n" + kJob + "---\n",
      "# caf\xE9\n" + kJob,
      Edit("0.001", "1e-3"),
      Edit("0.001", "+.1E-2"),
      Edit("0.001", "!!float 0.001"),
      Edit("256", "0x100"),
      Edit("256", "0o400"),
      Edit("256", "2_56"),
      Edit("256", "256.0"),
      Edit("256", "2.56e2"),
      Edit("epochs: 5", "\"epochs\": 05"),
      Edit("name: job", "name: 'job'"),
      Edit("/data", "\"\\/data\""),
      Replace(Edit("batchSize: 256", "batchSize: &n 256"), "[256,", "[*n,"),
      Edit("{lr: 0.001}", "{<<: [{lr: 0.001}, {lr: 2}]}"),
      Edit("{lr: 0.001}", "{lr: 0.001, <<: {lr: 2}}"),
      kJob + "  steps:\n  seed: ~\n  profile: null\n",
      ToJson(clean),
      Replace(ToJson(clean, 2), "  ", "\t"),
  };
  for (const std::string& text : spellings) {
    EXPECT_EQ(Read(text).DebugString(), clean.DebugString()) << text;
  }
}

TEST(ReadJob, KeepsCharactersBeyondTheBasicPlane) {
  const auto directory = [](const std::string& text) {
    return Read(text).spec().data().idx().directory();
  };
  std::u16string wide = u"\ufeff" + Widen(kJob);
  wide.insert(wide.find(u"/data"), u"/é数😀");
  EXPECT_EQ(directory(Utf16(wide, false)), "/é数😀/data");
  EXPECT_EQ(directory(Replace(ToJson(Read(kJob)), "/data", R"(\ud83d\ude00\\ud83d\\ude00)")),
            R"(😀\ud83d\ude00)");
}

TEST(ReadJob, TakesAnEmptyChoiceAsItsDefaults) {
  ExpectProto(Read(Edit("adam: {lr: 0.001}", "adam:")).spec().optimizer(), "adam {}");
}

TEST(ReadJob, TypesScalarsByTheirField) {
  const pb::TrainingJob job = Read(Replace(kProgram, "train.py", "1.10, no, 007, ''"),
                                   {"metadata.labels={v: 1.0}", "spec.suspend=yes",
                                    "spec.seed=9223372036854775807", "spec.storage.claimName=a.b"});
  ExpectProto(job.metadata(), R"(name: "job" labels { key: "v" value: "1.0" })");
  ExpectProto(job.spec(), R"(seed: 9223372036854775807 suspend: true storage { claim_name: "a.b" }
                             workers { command: ["python", "1.10", "no", "007", ""] })");
}

TEST(ReadJob, TypesTemplatesBySpellingAndKeepsTheirScripts) {
  const pb::JobSpec spec = Read(kJob + R"(  parameterServers:
    template: &pod {mode: 0644, cpu: 500m, gpu: 1, quoted: "1", tty: true, name: nan, none: ~}
  workers:
    template:
      <<: *pod
      gpu: [0.5, {}]
      script: |
        a
        	# b
        	
        c
)")
                               .spec();
  const std::string rest = R"("mode":420,"name":"nan","none":null,"quoted":"1",)";
  EXPECT_EQ(ToJson(spec.parameter_servers().template_()),
            R"({"cpu":"500m","gpu":1,)" + rest + R"("tty":true})");
  EXPECT_EQ(ToJson(spec.workers().template_()),
            R"({"cpu":"500m","gpu":[0.5,{}],)" + rest +
                R"("script":"a\n\u0009# b\n\u0009\nc\n","tty":true})");
}

TEST(ReadJob, RefusesTextThatIsNotOneYamlMapping) {
  ExpectEachRefused({
      {"", "1: expected a job with apiVersion, kind, metadata and spec, found nothing"},
      {"# only this\n---\n", "1: expected a job"},
      {"- 1\n", "1: expected a job with apiVersion, kind, metadata and spec, found a list"},
      {"```yaml\n" + kJob + "```\n", "1: invalid YAML: remove the Markdown fence"},
      {Edit("Version: ", "Version:\u00a0"),
       "2: invalid YAML: a no-break space follows the colon on line 1"},
      {"// A job\n{\n\"kind\": 1,\n\"spec\": 2}", "3: invalid YAML: a comment starts with #"},
      {",", "1: this is not YAML"},
      {kJob + "---\n" + kJob, "13: TrainingJob/job is a second job"},
      {Edit("  name", "\tname"), "4: invalid YAML: YAML is indented with spaces, not tabs"},
      {Edit("  batchSize", "\tbatchSize"), "7: invalid YAML: YAML is indented with spaces"},
      {Edit("  batchSize", "   batchSize"), "7: invalid YAML: check the indentation"},
      {kJob + "  initFrom: \"a\n  seed: 3\n", "14: invalid YAML: a quote is never closed"},
      {Edit("128]", "128"), "8: invalid YAML: "},
      {kJob + "  seed: *none\n", "12: invalid YAML: the referenced anchor is not defined"},
      {kJob + "  workers: &w {template: *w}\n", "12: an alias is inside the value"},
      {kJob + "  <<: 3\n", "12: << takes a mapping or a list of mappings"},
      {kJob + "  [a]: 3\n", "12: expected a field's name"},
      {kJob + "  seed: !Ref x\n", "12: the tag \"!Ref\" is unknown"},
      {kJob + "\x04  seed: 1\n", "12: found the control character \\x04"},
      {Edit("/data", "/caf\xE9"), "9: \"/caf\\xe9\" is not UTF-8"},
      {Utf16(Widen(kJob), false), "1: found the control character \\x00; save the file as UTF-8"},
      {Utf16(u"\ufeffa", false) + "b", "1: the text starts as UTF-16 but is not"},
      {Utf16(u"\ufeff\xd800z", true), "1: the text starts as UTF-16 but is not"},
  });
}

TEST(ReadJob, RefusesTextPastTheLimits) {
  std::string bomb = "a0: &a0 [x]\n";
  std::string merge_bomb = "a0: &a0 {x: y}\n";
  std::string chain = "a0: &a0 [x]\n";
  for (int i = 1; i < 100; ++i) {
    const std::string start = "a" + std::to_string(i) + ": &a" + std::to_string(i);
    const std::string alias = "*a" + std::to_string(i - 1) + ", ";
    bomb += start + " [" + Repeat(alias, 10) + "]\n";
    merge_bomb += start + " {<<: [" + Repeat(alias, 10) + "]}\n";
    chain += start + " [" + alias + "]\n";
  }
  const std::string padded = kJob + std::string(kMaxSpecBytes - kJob.size(), '#');
  Read(padded);
  ExpectEachRefused({
      {padded + "#", "1: a job may have at most 1048576 bytes"},
      {bomb, "7: aliases expand to more than 1048576 bytes"},
      {merge_bomb, "7: aliases expand to more than 1048576 bytes"},
      {"- &a " + std::string(300000, 'x') + Repeat("\n- *a", 4), "5: aliases expand to more"},
      {chain, "64: values are nested more than 64 deep"},
      {Repeat("[", 100000), "1: values are nested more than 64 deep"},
      {Repeat("- ", 100000), "1: values are nested more than 64 deep"},
      {Repeat("{a: ", 100000), "1: values are nested more than 64 deep"},
  });
}

TEST(ReadJob, AdvisesOnUnknownFields) {
  const std::string unknown = ": unknown field; ";
  ExpectEachRefused({
      {Edit("batchSize", "batchSzie"), "7: spec.batchSzie" + unknown + "did you mean batchSize?"},
      {Edit("batchSize", "batch_size"), "7: spec.batch_size" + unknown + "did you mean batchSize?"},
      {Edit("epochs", "epoch"), "6: spec.epoch" + unknown + "did you mean epochs?"},
      {Edit("adam", "AdamW"), "11: spec.optimizer.AdamW" + unknown + "did you mean adamw?"},
      {Edit("spec", "specs"), "5: specs" + unknown + "did you mean spec?"},
      {Replace(kProgram, "command", "comand"), "6: spec.workers.comand" + unknown + "did you mean"},
      {Edit("lr", "learningRate"), "11: spec.optimizer.adam.learningRate" + unknown +
                                       "expected lr, beta1, beta2, eps, weightDecay or amsgrad"},
      {Edit("lr: ", "lr:"), "11: spec.optimizer.adam.lr:0.001" + unknown + "put a space after"},
      {kJob + "  replicas: 3\n",
       "12: spec.replicas" + unknown + "it belongs under workers or parameterServers"},
      {kJob + "\u00a0seed: 1\n", "12: \\u00a0seed" + unknown},
      {kJob + "\"a\\nb\": 1\n", "12: a\\nb" + unknown},
  });
}

TEST(ReadJob, RefusesMissingRepeatedAndClashingFields) {
  ExpectEachRefused({
      {kJob.substr(kJob.find("kind")), "1: apiVersion: is required, and must be paceline.dev/v1a"},
      {Edit("name: job", "namespace: a"), "3: metadata.name: is required"},
      {kHead, "1: spec: is required"},
      {Edit("  batchSize: 256\n", ""), "5: spec.batchSize: is required without workers.command"},
      {Edit("  epochs: 5\n", ""), "5: spec: needs epochs or steps"},
      {Edit("  data: {idx: {directory: /data}}\n", ""), "5: spec.data: is required by model.mlp"},
      {Edit("{directory: /data}", "~"), "9: spec.data.idx.directory: is required"},
      {Edit("adam: {lr: 0.001}", "clipGradNorm: 1"),
       "10: spec.optimizer: needs sgd, adam, adamw, adagrad or rmsprop"},
      {kJob + "  epochs: 6\n", "12: spec.epochs: given twice, first on line 6"},
      {kJob + "  workers: {template: {a: 1, a: 2}}\n", "12: spec.workers.template.a: given twice"},
      {kJob + "  <<: {seed: 1, seed: 2}\n", "12: spec.seed: given twice"},
      {kJob + "    sgd:\n", "12: spec.optimizer.sgd: cannot be given with adam; choose one"},
      {kJob + "  steps: 6\n", "12: spec.steps: cannot be given with epochs"},
      {kJob + "  microBatches: 257\n", "12: spec.microBatches: must be at most batchSize (256)"},
      {Replace(kSynthetic, "steps", "epochs"), "6: spec.epochs: a synthetic model has no data"},
      {kSynthetic + "  data: {idx: {directory: a}}", "10: spec.data: a synthetic model takes no"},
      {kProgram + "  steps: 5", "7: spec.steps: cannot be given with workers.command"},
      {Replace(kProgram, "python", "''"), "6: spec.workers.command: must start with a program"},
      {Replace(kProgram, "[python, train.py]", "python train.py"),
       "6: spec.workers.command: expected a list, found \"python train.py\""},
      {Edit("128", "~"), "8: spec.model.mlp.hidden[1]: expected a whole number, found nothing"},
  });
  const std::string error = ErrorOf(kJob + "  workers: {command: [a]}");
  EXPECT_EQ(std::ranges::count(error, '\n'), 4) << error;
}

TEST(ReadJob, RefusesBadValues) {
  struct Case {
    std::string path, value, problem;
  };
  const Case cases[] = {
      {"apiVersion", "v1", "must be paceline.dev/v1alpha1, not \"v1\""},
      {"kind", "Job", "must be TrainingJob"},
      {"metadata.name", "My_Job", "must be lower-case letters"},
      {"metadata.name", "1a", "must be lower-case letters"},
      {"metadata.name", "a-", "must be lower-case letters"},
      {"metadata.name", "../a", "must be lower-case letters"},
      {"metadata.name", "''", "must be 1 to 48 characters long, not 0"},
      {"metadata.name", std::string(49, 'a'), "must be 1 to 48 characters long, not 49"},
      {"metadata.namespace", "a.b", "must be lower-case letters"},
      {"metadata.labels", "[a]", "expected a mapping, found a list"},
      {"metadata.labels.a", "{}", "expected text, found a mapping"},
      {"spec.storage.claimName", "a..b", "must be lower-case letters"},
      {"spec.storage.size", "20", "must be a size of at least 1M"},
      {"spec.storage.size", "0Gi", "must be a size of at least 1M"},
      {"spec.storage.size", "20GB", "must be a size of at least 1M"},
      {"spec.initFrom", R"("a\0b")", "must be text without NUL"},
      {"spec.batchSize", "0", "must be at least 1, not 0"},
      {"spec.batchSize", "-4", "must be at least 1, not -4"},
      {"spec.batchSize", "4294967297", "must be at most 1048576, not 4294967297"},
      {"spec.batchSize", "2.5", "must be a whole number, not 2.5"},
      {"spec.batchSize", "many", "expected a whole number, found \"many\""},
      {"spec.batchSize", "1,024", "expected a whole number"},
      {"spec.batchSize", "--4", "expected a whole number"},
      {"spec.batchSize", "0x", "expected a whole number"},
      {"spec.batchSize", "true", "expected a whole number"},
      {"spec.batchSize", "'8'", "expected a whole number, found \"8\"; remove the quotes"},
      {"spec.batchSize", "[8]", "expected a whole number, found a list"},
      {"spec.batchSize", "010", "010 may be octal or decimal"},
      {"spec.epochs", ".nan", "must be a finite number"},
      {"spec.steps", "99999999999999999999", "must be at most 1000000000000,"},
      {"spec.seed", "9223372036854775808", "must be a 64-bit integer"},
      {"spec.seed", "9007199254740993.0", "must be a 64-bit integer"},
      {"spec.workers", "4", "expected a mapping with replicas, trainers, threads, command, "},
      {"spec.workers.template", "a", "expected a mapping, found \"a\""},
      {"spec.parameterServers.replicas", "-1", "must be at least 0"},
      {"spec.transport", "udp", "expected auto, tcp or grpc, found \"udp\""},
      {"spec.transport", "1", "expected auto, tcp or grpc"},
      {"spec.suspend", "1", "expected true or false"},
      {"spec.suspend", "'true'", "expected true or false, found \"true\"; remove the quotes"},
      {"spec.stepTimeoutSeconds", "0", "must be above 0"},
      {"spec.model.mlp.hidden", "256", "expected a list"},
      {"spec.model.mlp.hidden[1]", "0", "must be at least 1"},
      {"spec.model.mlp.hidden", "[1048576, 1048576]", "a model may have at most 274877906944 "},
      {"spec.optimizer.adam.lr", "-1e-3", "must be at least 0, not -1e-3"},
      {"spec.optimizer.adam.lr", "NaN", "must be a finite number"},
      {"spec.optimizer.adam.lr", ".inf", "must be a finite number"},
      {"spec.optimizer.adam.lr", "1e999", "must be a finite number"},
      {"spec.optimizer.adam.lr", "0,001", "expected a number"},
      {"spec.optimizer.adam.beta2", "1", "must be below 1"},
      {"spec.optimizer.adagrad.lrDecay", "-1", "must be at least 0"},
      {"spec.optimizer.rmsprop.alpha", "-1", "must be at least 0"},
      {"spec.optimizer.sgd.nesterov", "true", "needs a momentum above 0"},
      {"spec.optimizer.clipGradNorm", "0", "must be above 0"},
      {"spec.optimizer.lrScaling", "sqrt", "needs baseBatchSize"},
      {"spec.async", "{push: delta, maxStaleness: 64}", "needs mode: async"},
      {"spec.easgd", "{period: 10, movingRate: 0.045, rho: 0}", "needs mode: easgd"},
      {"spec.diloco", "{period: 50, outerLr: 0.7, outerMomentum: 0.9}", "needs mode: diloco"},
      {"spec.gpu", "{}", "needs workers.command"},
      {"spec.scriptRules", "1", "needs workers.command"},
  };
  for (const auto& [path, value, problem] : cases) {
    const std::string set = path + "=" + value;
    ExpectOnlyProblem(ErrorOf(kJob, {set}), "--set " + set + ": " + path + ": " + problem);
  }
}

TEST(ReadJob, RefusesAProfileThatEndsBeforeItBegins) {
  EXPECT_THAT(ErrorOf(kJob, {"spec.profile.range={from: 20, to: 19}"}),
              HasSubstr("spec.profile.range.to: must be at least `from`"));
}

TEST(ReadJob, ChecksNesterovAsPyTorchDoes) {
  const auto sgd = [](const std::string& fields) {
    return Replace(kSynthetic, "sgd: {}", "sgd: {nesterov: true, " + fields + "}");
  };
  EXPECT_TRUE(Read(sgd("momentum: 0.9")).spec().optimizer().sgd().nesterov());
  ExpectEachRefused({
      {sgd("momentum: 0.9, dampening: 0.1"), "9: spec.optimizer.sgd.dampening: must be 0 with"},
      {sgd("momentum: high"), "9: spec.optimizer.sgd.momentum: expected a number"},
  });
}

TEST(ReadJob, BoundsASyntheticModel) {
  const auto tensors = [](const std::string& list) {
    return Replace(kSynthetic, "{shape: [4, 3]}", list);
  };
  Read(tensors("{shape: [524288, 524288]}"));
  const std::string at = "8: spec.model.synthetic.tensors";
  ExpectEachRefused({
      {tensors(""), at + ": must not be empty"},
      {tensors("{shape: [524288, 524288]}, {}"), at + ": a model may have at most"},
      {tensors("{shape: [4294967296, 4294967296]}"), at + ": a model may have at most"},
      {tensors("{shape: [1]}, {shape: [2, 0]}"), at + "[1].shape[1]: must be at least 1"},
      {tensors("{shape: [" + Repeat("1, ", 17) + "]}"), at + "[0].shape: may have at most 16"},
  });
}

TEST(ReadJob, ListsAllProblemsInTheOrderOfTheirLines) {
  const std::string text = Replace(Edit("epochs: 5", "seeed: 1"), "0.001", "fast");
  EXPECT_EQ(ErrorOf(text + "  microBatches: 300\n", {"spec.workers.replicas=0"}),
            R"(job.yaml:5: spec: needs epochs or steps
job.yaml:6: spec.seeed: unknown field; did you mean seed?
job.yaml:11: spec.optimizer.adam.lr: expected a number, found "fast"
job.yaml:12: spec.microBatches: must be at most batchSize (256), not 300
--set spec.workers.replicas=0: spec.workers.replicas: must be at least 1, not 0)");
  EXPECT_THAT(ErrorOf(Edit("256, 128", Repeat("0, ", 130))),
              EndsWith("hidden[99]: must be at least 1, not 0\njob.yaml: and 30 more problems"));
}

TEST(ReadJob, AnswersDamagedTextWithAJobOrAPlacedError) {
  constexpr std::string_view kInk =
      ",:[]{}&*!|>'\"%@`#-?<\\ \t\n\xFF"
      "0a.";
  std::mt19937 random(1);
  int jobs = 0;
  for (int i = 0; i < 3000; ++i) {
    std::string text = kJob;
    for (size_t edits = 1 + random() % 3; edits > 0; --edits) {
      const size_t at = random() % text.size();
      const size_t length = random() % 3;
      text.replace(at, length, 1, kInk[random() % kInk.size()]);
    }
    const absl::StatusOr<pb::TrainingJob> job = ReadJob(text, "f");
    if (job.ok()) {
      ++jobs;
      ASSERT_EQ(Read(ToJson(*job)).DebugString(), job->DebugString()) << text;
    } else {
      ASSERT_THAT(std::string(job.status().message()), testing::ContainsRegex("^f:[1-9]")) << text;
    }
  }
  EXPECT_GT(jobs, 0);
}

TEST(ReadJob, ReadsBackItsOwnJson) {
  const pb::TrainingJob job = Read(
      kSynthetic,
      {"spec.seed=9007199254740993", "spec.optimizer.sgd.lr=0.30000000000000004",
       "spec.optimizer.schedule={warmupSteps: 3, cosine: ~}", "spec.model.synthetic.gradient=fixed",
       R"(metadata.annotations={"null": "null", "<<": "\"\\\t\x7f\u2028é #: ", "": ""})",
       "spec.workers.template={a: [1e300, -0.0, ~, [], '7', 'no', {}]}"});
  for (const int indent : {0, 2}) {
    EXPECT_EQ(Read(ToJson(job, indent)).DebugString(), job.DebugString());
  }
}

}  // namespace
}  // namespace paceline::spec_testing
