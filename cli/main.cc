// The paceline command: its subcommands, and which function each is.
#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "cli/audit.h"
#include "cli/checkpoints.h"
#include "cli/cluster.h"
#include "cli/control.h"
#include "cli/flags.h"
#include "cli/help.h"
#include "cli/job_file.h"
#include "cli/launcher/fleet.h"
#include "cli/launcher/launcher.h"
#include "cli/plan.h"
#include "cli/profile.h"
#include "cli/remote/job_files.h"
#include "cli/remote/page.h"
#include "cli/remote/submit.h"
#include "cli/report.h"
#include "core/base/printable.h"
#include "core/base/status_macros.h"
#include "core/checkpoint/foreign_files.h"
#include "core/spec/s3_url.h"
#include "core/spec/text.h"
#include "io/log.h"
#include "io/posix/disk.h"
#include "io/rpc/rpc.h"
#include "io/tls/authority.h"
#include "operator/kube/credentials.h"
#include "operator/pod/enter.h"
#include "operator/pod/file_server.h"
#include "operator/pod/install.h"
#include "operator/service.h"
#include "services/coordinator/service.h"
#include "services/ps/service.h"
#include "services/worker/service.h"
#include "tools/audit/wording.h"
#include "trainer/builtin/trainer.h"

namespace paceline {
namespace {

using Outcome = absl::StatusOr<ExitStatus>;

constexpr const char* kJobs = "Jobs";
constexpr const char* kReview = "Looking into a run";
constexpr const char* kRunningJobs = "A running job";
constexpr const char* kCluster = "On Kubernetes";
constexpr const char* kRoles = "Roles, to start by hand on several hosts";

// Through the environment, so that it holds for the processes that this one starts.
void FormatLogsFor(const pb::TrainingJob& job) {
  if (job.spec().log_format() == pb::LOG_FORMAT_JSON) setenv(kLogFormatVariable, "json", 1);
  setenv(kJobNameVariable, job.metadata().name().c_str(), 1);
}

// A check for CLI11, which takes an empty text for consent.
std::string MustExist(const std::string& directory) {
  std::error_code error;
  if (IsS3Url(directory) || std::filesystem::exists(std::filesystem::status(directory, error))) {
    return "";
  }
  return fmt::format("{}: {}. Name a job's --out directory, which by default is under runs/",
                     AsOneLine(directory), error.message());
}

// The operator puts these last words of a pod's container in the job's status.
ExitStatus CannotPrepare(const absl::Status& cause) {
  fmt::print(stderr, "{}\n", PrintableLines(std::string(cause.message())));
  return kube::kExitCannotPrepare;
}

template <typename CommandOrFlag>
bool IsShown(const CommandOrFlag* part) {
  return part->get_group() != kHidden;
}

template <typename CommandOrFlag>
std::string Listed(const std::vector<const CommandOrFlag*>& parts) {
  std::vector<std::string> names;
  names.reserve(parts.size());
  for (const CommandOrFlag* part : parts) names.push_back(part->get_name());
  return fmt::format("{}", fmt::join(names, ", "));
}

class CommandLine {
 public:
  CommandLine() {
    app_.require_subcommand(1);
    app_.set_version_flag("--version", PACELINE_VERSION);
    app_.footer(FooterOf(""));
    AddJobCommands();
    AddCheckpointCommands();
    AddReviewCommands();
    AddControlCommands();
    AddClusterCommands();
    AddPodCommands();
    AddOperator();
    AddRoles();
  }

  int Run(int argc, char** argv) {
    // What follows `--` is the trainer's, whatever it looks like.
    const std::span words(argv, argc);
    const auto dashes = std::ranges::find(words, std::string_view("--"));
    if (dashes != words.end()) job_.command.assign(dashes + 1, words.end());
    try {
      app_.parse(static_cast<int>(dashes - words.begin()), argv);
    } catch (const CLI::ParseError& error) {
      if (error.get_exit_code() == 0) return app_.exit(error);  // --help or --version.
      fmt::print(stderr, "{}\n", Explain(error));
      return kExitBadInput;
    }
    const Outcome outcome = action_();
    if (outcome.ok()) return *outcome;
    fmt::print(stderr, "{}\n", PrintableLines(std::string(outcome.status().message())));
    return absl::IsDataLoss(outcome.status()) ? kExitFailed : kExitBadInput;
  }

 private:
  CLI::App& Add(const char* group, const char* name, const char* about,
                const std::function<Outcome()>& action) {
    CLI::App& command = *app_.add_subcommand(name, about)->group(group)->footer(FooterOf(name));
    return *command.callback([=, this] { action_ = action; });
  }

  [[nodiscard]] std::string Explain(const CLI::ParseError& error) const {
    // A misspelt flag also leaves a required one missing, so what is unknown comes first.
    const std::vector<std::string> unknown = app_.remaining(/*recurse=*/true);
    if (app_.get_subcommands().empty()) {
      if (unknown.empty()) return app_.help();
      return fmt::format(
          "paceline has no command {}. It has {}.\n`paceline --help` describes them.",
          spec::Quote(unknown[0]), Listed(app_.get_subcommands(IsShown<CLI::App>)));
    }
    const CLI::App& command = *app_.get_subcommands().front();
    const std::string& name = command.get_name();
    std::string problem = error.what();
    if (!unknown.empty()) {
      problem = fmt::format("paceline {} does not take {}", name, spec::Quote(unknown[0]));
      if (unknown[0].starts_with('-')) {
        problem += ". It takes " + Listed(command.get_options(IsShown<CLI::Option>));
      } else if (command.get_option_no_throw("--file") != nullptr) {
        problem += ". Give a job file with -f, or your program's command after --";
      }
    }
    return fmt::format("{}\n`paceline {} --help` has examples.", problem, name);
  }

  void AddJobCommands() {
    CLI::App& run =
        Add(kJobs, "run", "Train a job on this machine, or resume it", [this]() -> Outcome {
          ASSIGN_OR_RETURN(const pb::TrainingJob job, LoadJob(job_));
          FormatLogsFor(job);
          return Launch(job, out_.empty() ? "runs/" + job.metadata().name() : out_);
        });
    AddJobFlags(run, job_);
    run.add_option("--out", out_, "The job's directory [runs/<name>]")->type_name("DIR");

    CLI::App& plan = Add(kJobs, "plan", "Show where a job's tensors go, and what each role needs",
                         [this]() -> Outcome {
                           ASSIGN_OR_RETURN(const pb::TrainingJob job, LoadJob(job_));
                           return PrintPlan(job, !separate_hosts_, json_);
                         });
    AddJobFlags(plan, job_);
    plan.add_flag("--separate-hosts", separate_hosts_,
                  "Plan for a host or pod for each process [all on this machine]");
    plan.add_flag("--json", json_, "Print JSON, with every tensor");

    CLI::App& validate = Add(kJobs, "validate", "Check a job file", [this]() -> Outcome {
      ASSIGN_OR_RETURN(const pb::TrainingJob job, LoadJob(job_));
      fmt::print("The job {} is valid.\n", job.metadata().name());
      return kExitSucceeded;
    });
    AddJobFlags(validate, job_);
  }

  void AddCheckpointCommands() {
    constexpr const char* kWhere = "A job's directory or s3:// URL, or one checkpoint";
    CLI::App& inspect = Add(kJobs, "inspect", "List and check a job's checkpoints",
                            [this] { return Inspect(path_, json_); });
    inspect.add_option("DIR", path_, kWhere)->required()->check(MustExist);
    inspect.add_flag("--json", json_, "Print JSON");

    CLI::App& exporting = Add(kJobs, "export", "Make a model file from a checkpoint",
                              [this] { return Export(path_, step_, out_); });
    exporting.add_option("DIR", path_, kWhere)->required()->check(MustExist);
    exporting.add_option("--step", step_, "The checkpoint's step [the newest]");
    exporting.add_option("-o,--output", out_, "The safetensors file to write")->required();
  }

  void AddReviewCommands() {
    constexpr const char* kDirectory = "A job's directory or s3:// URL";
    CLI::App& report = Add(kReview, "report", "Write a run's plots and events as one HTML file",
                           [this] { return WriteReport(path_, out_); });
    report.add_option("DIR", path_, kDirectory)->required()->check(MustExist);
    report.add_option("-o,--output", out_, "The file to write [DIR/report.html]");

    CLI::App& profile =
        Add(kReview, "profile", "Merge a job's traces, and say where the time went", [this] {
          return Profile(path_, {record_, step_, out_, json_});
        });
    profile.add_option("DIR", path_, "A job's directory")->required()->check(MustExist);
    CLI::Option* record =
        profile.add_option("--record", record_, "First trace the running job's next N steps")
            ->type_name("N");
    profile.add_option("--step", step_, "Only this step [all that were traced]")->excludes(record);
    profile.add_option("-o,--output", out_, "The trace to write [DIR/profile/merged.json]");
    profile.add_flag("--json", json_, "Print JSON");

    CLI::App& verify = Add(kReview, "verify", "Audit a run from its files",
                           [this] { return Verify(path_, json_); });
    verify.add_option("DIR", path_, kDirectory)->required()->check(MustExist);
    verify.add_flag("--json", json_, "Print JSON");

    CLI::App& diff = Add(kReview, "diff", "Find where two runs part",
                         [this] { return Diff(path_, other_path_, json_); });
    diff.add_option("A", path_, kDirectory)->required()->check(MustExist);
    diff.add_option("B", other_path_, "Another")->required()->check(MustExist);
    diff.add_flag("--json", json_, "Print JSON");
  }

  void AddControlCommands() {
    AddEitherAddress(
        Add(kRunningJobs, "status", "Print a job's state and step, and who holds it up", [this] {
          return IsOnCluster() ? PrintJobStatus(ClusterOfJob(), address_.directory)
                               : PrintStatus(address_);
        }));
    AddAddressFlags(Add(kRunningJobs, "checkpoint", "Take a checkpoint now",
                        [this] { return TakeCheckpoint(address_); }),
                    address_);
    AddAddressFlags(Add(kRunningJobs, "stop", "Take a checkpoint and stop",
                        [this] { return StopJob(address_); }),
                    address_);
    CLI::App& scale = Add(kRunningJobs, "scale", "Change the number of workers", [this] {
      return IsOnCluster() ? SetWorkers(ClusterOfJob(), address_.directory, workers_)
                           : ScaleJob(address_, workers_);
    });
    AddEitherAddress(scale);
    scale.add_option("--workers", workers_, "How many there should be")->required();
  }

  void AddClusterCommands() {
    CLI::App& submit = Add(kCluster, "submit", "Run a job, or a folder's script, on a cluster",
                           [this] { return SubmitJob(cluster_, job_, submit_); });
    AddJobFlags(submit, job_);
    AddSubmitFlags(submit, submit_);
    AddClusterFlags(submit, cluster_);

    CLI::App& list = Add(kCluster, "list", "List jobs",
                         [this] { return ListJobs(cluster_, all_namespaces_, json_); });
    AddClusterFlags(list, cluster_);
    list.add_flag("-A,--all-namespaces", all_namespaces_, "In every namespace");
    list.add_flag("--json", json_, "Print JSON");

    const auto on_job = [&](const char* name, const char* about, auto action) -> CLI::App& {
      CLI::App& command = Add(kCluster, name, about, action);
      command.add_option("NAME", files_.name, "The job")->required();
      AddClusterFlags(command, cluster_);
      return command;
    };
    CLI::App& logs = on_job("logs", "Print the log of one of a job's processes",
                            [this] { return PrintLogs(cluster_, files_.name, logs_); });
    logs.add_option("--role", logs_.role, "coordinator, ps or worker [coordinator]");
    logs.add_option("--index", logs_.index, "Which of that role [0]");
    logs.add_option("--tail", logs_.lines, "How many of the last lines [1000]");
    logs.add_flag("-f,--follow", logs_.follows, "Go on until the job ends, through any new pods");
    on_job("suspend", "Take a checkpoint and free a job's pods",
           [this] { return SetSuspended(cluster_, files_.name, true); });
    on_job("resume", "Go on with a suspended or failed job",
           [this] { return SetSuspended(cluster_, files_.name, false); });
    CLI::App& fetch = on_job("fetch", "Get a job's model, result and report",
                             [this] { return Fetch(cluster_, files_, out_); });
    fetch.add_option("--out", out_, "Where to put them")->type_name("DIR")->required();
    AddClaimFlags(fetch, files_, cluster_);
    CLI::App& deletion = on_job("delete", "Delete a job, and by default keep its files", [this] {
      return with_files_ ? DeleteJobAndFiles(cluster_, files_) : DeleteJob(cluster_, files_.name);
    });
    deletion.add_flag("--files", with_files_, "Also delete its model and checkpoints");
    AddClaimFlags(deletion, files_, cluster_);

    CLI::App& page = Add(kCluster, "page", "Serve a job's live page on this machine",
                         [this] { return ServeLivePage(cluster_, files_.name, port_); });
    page.add_option("NAME", files_.name, "The job")->required();
    page.add_option("--port", port_, "The port on 127.0.0.1 [any]");
    AddKubeconfigFlags(page, cluster_);
  }

  void AddPodCommands() {
    CLI::App& install = Add(kHidden, "install", "Put Paceline and an upload into a pod", [this] {
      const absl::Status installed = kube::Install(install_);
      if (absl::IsInvalidArgument(installed)) return Outcome(CannotPrepare(installed));
      return installed.ok() ? Outcome(kExitSucceeded) : Outcome(installed);
    });
    install.add_option("--tree", install_.tree);
    install.add_option("--root", install_.root);
    install.add_option("--pieces", install_.pieces);
    install.add_option("--sha256", install_.sha256);
    install.add_option("--report", install_.report);

    CLI::App& requirements =
        Add(kHidden, "requirements", "Install a job's requirements in a pod",
            [this] { return CannotPrepare(kube::InstallRequirements(requirements_)); });
    requirements.add_option("--program", requirements_.program)->required();
    requirements.add_option("--requirement", requirements_.file)->required();
    requirements.add_flag("--await-pins", requirements_.awaits_pins);

    CLI::App& files = Add(kHidden, "files", "Serve a job's results from its claim",
                          [this] { return kube::ServeFiles(path_, port_); });
    files.add_option("DIR", path_)->required();
    files.add_option("--port", port_);
  }

  void AddOperator() {
    CLI::App& command = Add(kCluster, "operator", "Run a cluster's jobs; the Helm chart starts it",
                            [this] { return kube::RunOperator(operator_); });
    kube::Defaults& defaults = operator_.defaults;
    command.add_option("--image", defaults.image, "For pods whose template names none")->required();
    command.add_option("--image-pull-policy", defaults.image_pull_policy, "For that image")
        ->check(CLI::IsMember({"Always", "IfNotPresent", "Never"}));
    command.add_option("--image-pull-secret", defaults.image_pull_secrets, "For jobs' pods");
    command.add_option("--storage-size", defaults.storage_size,
                       "Of the claims that it makes [10Gi]");
    command.add_option("--storage-class", defaults.storage_class,
                       "Of those claims [the cluster's]");
    command
        .add_option("--gang-scheduler", defaults.gang_scheduler, "Whose PodGroups to make [none]")
        ->check(CLI::IsMember({kube::kVolcano, kube::kSchedulerPlugins}));
    command.add_option("--scheduler-name", defaults.scheduler_name,
                       "That scheduler's name in a pod [its usual one]");
    command.add_option("--network-policy", defaults.network_policy,
                       "Whether each job gets a NetworkPolicy [true]");
    command.add_option("--metrics-from", defaults.metrics_from,
                       "The peers that it lets read metrics, as a JSON list [none]");
    command.add_option("--kubeconfig", operator_.kubeconfig,
                       "How to reach the cluster [$KUBECONFIG, or the pod's account]");
    command.add_option("--namespace", operator_.ns, "Run only this namespace's jobs [all]");
    command.add_option("--lease-name", operator_.lease_name, "For leader election [paceline]");
    command.add_option("--lease-namespace", operator_.lease_ns, "Where that lease is [its own]");
    command.add_option("--host", operator_.host, "The address to listen on [127.0.0.1]");
    command.add_option("--http-port", operator_.http_port, "For probes and metrics [any]");
    command.add_option("--api-port", operator_.api_port, "For the REST job API [none]");
    command.add_option("--require-tls", operator_.requires_tls,
                       "Whether other hosts must use TLS on those ports [true]");
    command.add_option("--tls-name", operator_.tls_names, "Another name of the job API");
    CLI::Option* certificate = command.add_option("--tls-cert", operator_.tls_certificate_file,
                                                  "The job API's certificate [one that it makes]");
    certificate->needs(
        command.add_option("--tls-key", operator_.tls_key_file, "That certificate's key")
            ->needs(certificate));
  }

  void AddRoles() {
    CLI::App& coordinator =
        Add(kRoles, "coordinator", "Keep a job's plan and files", [this]() -> Outcome {
          ASSIGN_OR_RETURN(const pb::TrainingJob job, LoadJob(job_));
          FormatLogsFor(job);
          return RunCoordinator(member_, coordinator_, job);
        });
    AddJobFlags(coordinator, job_);
    coordinator.add_option("--out", coordinator_.out, "The job's directory")
        ->type_name("DIR")
        ->required();
    coordinator.add_option("--lock-wait", coordinator_.lock_wait_seconds)->group(kHidden);
    coordinator.add_option("--exit-report", coordinator_.exit_report_file)->group(kHidden);
    coordinator.add_option("--owner", coordinator_.owner)->group(kHidden);
    AddHostFlags(coordinator, member_);

    AddMemberFlags(
        Add(kRoles, "ps", "Hold a shard of the weights", [this] { return RunServer(member_); }),
        member_);

    CLI::App& worker = Add(kRoles, "worker", "Run trainers", [this]() -> Outcome {
      if (!program_.empty()) {
        if (const absl::Status ready = kube::EnterImage(program_); !ready.ok()) {
          return CannotPrepare(ready);
        }
      }
      return RunWorker(member_, worker_);
    });
    AddMemberFlags(worker, member_);
    worker.add_option("--enter-image", program_)->group(kHidden);
    worker
        .add_option("--logs", worker_.log_directory,
                    "Where to put trainers' output [with the worker's]")
        ->check(CLI::ExistingDirectory);
    worker
        .add_option("--first-gpu", worker_.first_gpu,
                    "Its first trainer's GPU, if workers share a machine [0]")
        ->type_name("N");

    Add(kRoles, "authority", "Print the certificate to trust a job's HTTPS by",
        [this]() -> Outcome {
          ASSIGN_OR_RETURN(const Token token, Token::Load(member_.token_file));
          fmt::print("{}", Authority::OfJob(token).certificate());
          return kExitSucceeded;
        })
        .add_option("--token-file", member_.token_file, "Holds the job's token [$PACELINE_TOKEN]")
        ->type_name("FILE");

    Add(kHidden, "trainer", "Train a built-in model, as a worker's child",
        [] { return static_cast<ExitStatus>(RunBuiltinTrainer()); });
  }

  void AddEitherAddress(CLI::App& command) {
    AddAddressFlags(command, address_);
    AddServerFlags(command, cluster_);
  }

  // So that having a cluster does not take the local commands away.
  [[nodiscard]] bool IsOnCluster() const {
    const std::string& name = address_.directory;
    std::error_code ignored;
    if (!address_.coordinator.empty() || std::filesystem::exists(ProcessesPath(name), ignored)) {
      return false;
    }
    if (!cluster_.server.empty() || !cluster_.ns.empty() || cluster_.names_kubeconfig())
      return true;
    Disk disk;
    return spec::IsDnsLabel(name) && !HoldsAJob(disk, name) && kube::HasCredentials();
  }

  [[nodiscard]] ClusterAddress ClusterOfJob() const {
    ClusterAddress cluster = cluster_;
    cluster.token_file = address_.token_file;
    cluster.tls_authority_file = address_.tls_authority_file;
    return cluster;
  }

  CLI::App app_{"Distributed training that ends with the same weights, whatever died.", "paceline"};
  std::function<Outcome()> action_;

  JobFlags job_;
  JobAddress address_;
  ClusterAddress cluster_;
  MemberOptions member_;
  WorkerOptions worker_;
  CoordinatorOptions coordinator_;
  kube::OperatorOptions operator_;
  LogQuery logs_;
  SubmitOptions submit_;
  FilesOfJob files_;
  kube::InstallOptions install_;
  kube::RequirementsOptions requirements_;
  std::string program_;
  std::string path_;
  std::string other_path_;
  std::string out_;
  std::optional<uint32_t> record_;
  std::optional<uint64_t> step_;
  uint32_t workers_ = 0;
  uint16_t port_ = 0;
  bool json_ = false;
  bool separate_hosts_ = false;
  bool with_files_ = false;
  bool all_namespaces_ = false;
};

}  // namespace
}  // namespace paceline

int main(int argc, char** argv) {
  // A closed pipe, or a limit on file sizes, is an error of the write and not the end of a job.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  // gRPC then finds hosts as the TCP transport does.
  setenv("GRPC_DNS_RESOLVER", "native", /*replace=*/0);
  setenv(paceline::kGrpcCiphersVariable, paceline::kNoCipherBeforeTls13, /*replace=*/1);
  try {
    return paceline::CommandLine().Run(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "paceline: %s\n", error.what());
    return paceline::kExitFailed;
  }
}
