#include "cli/help.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

namespace paceline {
namespace {

struct Footer {
  std::string_view command;
  std::string_view text;
};

constexpr auto kFooters = std::to_array<Footer>({
    {"", R"(Examples:
  paceline run -f examples/fashion-mnist.yaml    Train a built-in model
  paceline run --workers 4 -- python train.py    Train your own
  paceline submit --help                         Train it on Kubernetes
  paceline run --help                            See a command's flags and examples)"},

    {"run",
     R"(Give a job file with -f, or your own program after --. The same command resumes a job.

Examples:
  paceline run -f examples/fashion-mnist.yaml --set spec.steps=300 --out runs/a
  paceline run --workers 4 --set spec.microBatches=4 -- python train.py
  paceline status runs/a    Meanwhile, from another terminal)"},

    {"plan", R"(It starts one trainer, writes no files, and exits with 2 if the job does not fit.

Examples:
  paceline plan -f examples/fashion-mnist.yaml
  paceline plan --workers 4 --ps 2 --separate-hosts -- python train.py
  paceline run -f examples/fashion-mnist.yaml    Once it fits)"},

    {"validate", R"(It lists every problem, each with its line. docs/fields.md has the fields.

Examples:
  paceline validate -f job.yaml
  paceline plan -f job.yaml    Then see what the job needs)"},

    {"inspect", R"(It reads every byte, and exits with 1 if a checkpoint is damaged.

Examples:
  paceline inspect runs/a
  paceline export runs/a --step 200 -o model.safetensors    Then make a model of one)"},

    {"export",
     R"(It prints the file's SHA-256. A job that succeeds writes its final model by itself.

Examples:
  paceline inspect runs/a    First see which steps there are
  paceline export runs/a --step 200 -o model.safetensors)"},

    {"report", R"(The job may have ended or still be running. Open the file in a browser.

Examples:
  paceline report runs/a)"},

    {"profile", R"(Traces come from spec.profile, or --record. ui.perfetto.dev opens the result.

Examples:
  paceline profile runs/a --record 3    While the job runs
  paceline profile runs/a --step 7      If that step was traced)"},

    {"verify", R"(It exits with 1 and names the first fault, if there is one.

Examples:
  paceline verify runs/a
  paceline diff runs/a runs/b    Then compare it with another run)"},

    {"diff", R"(It exits with 0 if they are the same, and with 1 if they differ.

Examples:
  paceline diff runs/a runs/b)"},

    {"status", R"(If the job is held up, `waiting` and `stragglers` say by whom.
For a job on a cluster, give its name for DIR.

Examples:
  paceline status runs/a
  paceline status --coordinator host-a:7400 --token-file token
  paceline status fashion-mnist --namespace team)"},

    {"checkpoint", R"(It waits until the checkpoint is on disk. The job goes on.

Examples:
  paceline checkpoint runs/a
  paceline export runs/a -o model.safetensors    Then make a model of it)"},

    {"stop", R"(To resume the job, repeat the command that started it.

Examples:
  paceline stop runs/a)"},

    {"scale", R"(Workers beyond the job's microBatches only compute spare copies.
For a job on a cluster, give its name for DIR.

Examples:
  paceline scale runs/a --workers 4
  paceline scale fashion-mnist --workers 4 --namespace team)"},

    {"submit",
     R"(It reaches the cluster as kubectl does. --dir uploads up to 32 MiB, without what .gitignore names.

Examples:
  paceline submit --image pytorch/pytorch:2.6.0-cuda12.4-cudnn9-runtime --dir . \
    --workers 4 --wait --out results -- python train.py
  paceline submit -f examples/fashion-mnist.yaml --wait

With no kubeconfig, these commands use the operator's job API:
  export PACELINE_SERVER=https://HOST:8080 PACELINE_API_CA=ca.crt
  export PACELINE_API_TOKEN=$(kubectl create token ACCOUNT)    One that may create trainingjobs)"},

    {"fetch",
     R"(The job must have ended, or be suspended or deleted. No other model in DIR is overwritten.

Examples:
  paceline fetch train --out results)"},

    {"page", R"(It prints the address to open, and serves it until the job ends.

Examples:
  paceline page train)"},

    {"list", R"(`paceline submit --help` shows how to reach a cluster.

Examples:
  paceline list --all-namespaces
  paceline status fashion-mnist    Then look at one)"},

    {"logs", R"(Trainers' output is in their worker's log.

Examples:
  paceline logs fashion-mnist --role worker --index 1 --tail 50
  paceline logs -f fashion-mnist)"},

    {"suspend", R"(Examples:
  paceline suspend fashion-mnist
  paceline resume fashion-mnist    Later)"},

    {"resume", R"(A job that has failed goes on from its last checkpoint, so mend it first.

Examples:
  paceline resume fashion-mnist
  paceline status fashion-mnist    Then follow it)"},

    {"delete",
     R"(Without --files, its claim stays, with its model, unless spec.storage.retain is false.

Examples:
  paceline delete fashion-mnist
  paceline delete fashion-mnist --files    Its files too, also after the job is gone)"},

    {"operator", R"(Examples:
  helm install paceline helm/paceline --namespace paceline --create-namespace
  paceline operator --image paceline:dev --kubeconfig FILE    Or outside the cluster)"},

    {"coordinator",
     R"(Every role needs the same token. Then start `paceline worker` and any `paceline ps`.

Examples:
  openssl rand -hex 24 > token
  paceline coordinator -f job.yaml --out job --host 0.0.0.0 --grpc-port 7400 --token-file token)"},

    {"authority", R"(It follows from the token, and is no secret.

Examples:
  paceline authority --token-file token > ca.crt
  curl --cacert ca.crt https://host-a:7401/metrics)"},

    {"ps", R"(Start one for each --index below the job's parameterServers.replicas.

Examples:
  paceline ps --coordinator host-a:7400 --index 0 --host 0.0.0.0 --token-file token)"},

    {"worker", R"(Start any number, each with its own --index. One leaves the job on SIGTERM.

Examples:
  paceline worker --coordinator host-a:7400 --index 0 --host 0.0.0.0 --token-file token)"},
});

// Most of these symptoms are another program's words, which cannot know of Paceline.
struct Remedy {
  std::string_view symptom;
  std::string_view text;
};

constexpr auto kRemedies = std::to_array<Remedy>({
    {"No module named 'paceline'",
     "Install the package for the job's Python: `python -m pip install .` in Paceline's folder."},
    {"No module named 'torch'",
     "Install PyTorch for the job's Python: `python -m pip install torch`."},
    {"cannot run: cannot run ",
     "The job's command must start with a program on the PATH, such as python or python3."},
    {"can't open file", "Give the script's path from the directory where you start the job."},
    {"it exited before the job was done",
     "A script must call paceline.distribute(), and loop over job.steps() or job.batches()."},
    {"-ubyte: missing", "Debian's package dataset-fashion-mnist has the examples' data."},
});

}  // namespace

std::string FooterOf(std::string_view command) {
  const auto* footer = std::ranges::find(kFooters, command, &Footer::command);
  return footer == kFooters.end() ? "" : std::string(footer->text);
}

absl::Status WithAdvice(const absl::Status& status, std::string_view advice) {
  if (status.ok()) return status;
  return {status.code(), fmt::format("{}. {}", std::string(status.message()), advice)};
}

std::string_view RemedyFor(std::string_view message) {
  for (const Remedy& remedy : kRemedies) {
    if (message.find(remedy.symptom) != std::string_view::npos) return remedy.text;
  }
  return {};
}

std::string AdviceOnFailure(std::string_view message, std::string_view out) {
  if (const std::string_view remedy = RemedyFor(message); !remedy.empty())
    return std::string(remedy);
  return fmt::format("Each process's output is in {}/logs. Mend the cause and run the job again.",
                     out);
}

}  // namespace paceline
