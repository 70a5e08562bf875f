// The paceline command: its flags, and which function each subcommand is.
#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <csignal>
#include <cstdlib>
#include <functional>
#include <span>
#include <string>

#include "cli/checkpoints.h"
#include "cli/control.h"
#include "cli/job_file.h"
#include "cli/launcher/launcher.h"
#include "core/status_macros.h"
#include "services/coordinator/service.h"
#include "services/ps/service.h"
#include "services/worker/service.h"
#include "trainer/builtin/trainer.h"

namespace paceline {
namespace {

using Outcome = absl::StatusOr<ExitStatus>;

constexpr const char* kJobs = "Jobs";
constexpr const char* kRunningJobs = "A running job";
constexpr const char* kRoles = "Roles, to start by hand on several hosts";
constexpr const char* kHidden = "";

class CommandLine {
 public:
  CommandLine() {
    app_.require_subcommand(1);
    app_.set_version_flag("--version", PACELINE_VERSION);
    app_.footer("To begin: paceline run -f examples/fashion-mnist.yaml");
    AddJobCommands();
    AddCheckpointCommands();
    AddControlCommands();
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
      return app_.exit(error) == 0 ? kExitSucceeded : kExitBadInput;
    }
    const Outcome outcome = action_();
    if (outcome.ok()) return *outcome;
    fmt::print(stderr, "{}\n", std::string(outcome.status().message()));
    return absl::IsDataLoss(outcome.status()) ? kExitFailed : kExitBadInput;
  }

 private:
  CLI::App& Add(const char* group, const char* name, const char* about,
                const std::function<Outcome()>& action) {
    return *app_.add_subcommand(name, about)->group(group)->callback([=, this] {
      action_ = action;
    });
  }

  void AddJobCommands() {
    CLI::App& run =
        Add(kJobs, "run", "Train a job on this machine, or resume it", [this]() -> Outcome {
          ASSIGN_OR_RETURN(const pb::TrainingJob job, LoadJob(job_));
          return Launch(job, out_.empty() ? "runs/" + job.metadata().name() : out_);
        });
    AddJobFlags(run);
    run.add_option("--out", out_, "The job's directory [runs/<name>]")->type_name("DIR");
    run.footer("To train with your own program: paceline run [OPTIONS] -- COMMAND...");

    AddJobFlags(Add(kJobs, "validate", "Check a job file", [this]() -> Outcome {
      ASSIGN_OR_RETURN(const pb::TrainingJob job, LoadJob(job_));
      fmt::print("The job {} is valid.\n", job.metadata().name());
      return kExitSucceeded;
    }));
  }

  void AddCheckpointCommands() {
    constexpr const char* kWhere = "A job's directory, or one checkpoint";
    CLI::App& inspect = Add(kJobs, "inspect", "List and check a job's checkpoints",
                            [this] { return Inspect(path_, json_); });
    inspect.add_option("DIR", path_, kWhere)->required();
    inspect.add_flag("--json", json_, "Print JSON");

    CLI::App& exporting = Add(kJobs, "export", "Make a model file from a checkpoint",
                              [this] { return Export(path_, step_, out_); });
    exporting.add_option("DIR", path_, kWhere)->required();
    exporting.add_option("--step", step_, "The checkpoint's step [the newest]");
    exporting.add_option("-o,--output", out_, "The safetensors file to write")->required();
  }

  void AddControlCommands() {
    AddAddressFlags(
        Add(kRunningJobs, "status", "Print its status", [this] { return PrintStatus(address_); }));
    AddAddressFlags(Add(kRunningJobs, "checkpoint", "Take a checkpoint now",
                        [this] { return TakeCheckpoint(address_); }));
    AddAddressFlags(Add(kRunningJobs, "stop", "Take a checkpoint and stop",
                        [this] { return StopJob(address_); }));
    CLI::App& scale = Add(kRunningJobs, "scale", "Change the number of workers",
                          [this] { return ScaleJob(address_, workers_); });
    AddAddressFlags(scale);
    scale.add_option("--workers", workers_, "How many there should be")->required();
  }

  void AddRoles() {
    CLI::App& coordinator =
        Add(kRoles, "coordinator", "Keep a job's plan and files", [this]() -> Outcome {
          ASSIGN_OR_RETURN(const pb::TrainingJob job, LoadJob(job_));
          return RunCoordinator(member_, job, out_);
        });
    AddJobFlags(coordinator);
    coordinator.add_option("--out", out_, "The job's directory")->type_name("DIR")->required();
    AddHostFlags(coordinator);

    CLI::App& server =
        Add(kRoles, "ps", "Hold a shard of the weights", [this] { return RunServer(member_); });
    AddMemberFlags(server);
    server.add_option("--tcp-port", member_.tcp_port, "The port for tensors over TCP [any]");

    CLI::App& worker =
        Add(kRoles, "worker", "Run trainers", [this] { return RunWorker(member_, path_); });
    AddMemberFlags(worker);
    worker.add_option("--logs", path_, "Where to put trainers' output [with the worker's]")
        ->check(CLI::ExistingDirectory);

    Add(kHidden, "trainer", "Train a built-in model, as a worker's child",
        [] { return static_cast<ExitStatus>(RunBuiltinTrainer()); });
  }

  void AddJobFlags(CLI::App& command) {
    command.add_option("-f,--file", job_.file, "The job, in YAML or JSON")->type_name("FILE");
    command.add_option("--workers", job_.workers, "Workers, in place of the file's [2]")
        ->type_name("N");
    command.add_option("--ps", job_.servers, "Parameter servers, in place of the file's [1]")
        ->type_name("N");
    command.add_option("--set", job_.overrides, "Change a field, as in spec.steps=300")
        ->type_name("PATH=VALUE")
        ->allow_extra_args(false);
  }

  void AddAddressFlags(CLI::App& command) {
    CLI::Option* directory =
        command.add_option("DIR", address_.directory, "The directory of a `paceline run`");
    command.add_option("--coordinator", address_.coordinator, "Or its coordinator's gRPC address")
        ->type_name("HOST:PORT")
        ->excludes(directory);
    AddTokenFlag(command, address_.token_file);
    command.add_option("--tls-ca", address_.tls_authority_file, "The authority to trust, for TLS")
        ->type_name("FILE");
  }

  void AddMemberFlags(CLI::App& command) {
    command.add_option("--coordinator", member_.coordinator, "The coordinator's gRPC address")
        ->type_name("HOST:PORT")
        ->required();
    command.add_option("--index", member_.index, "Its place among those of its role, from 0")
        ->required();
    AddHostFlags(command);
  }

  void AddHostFlags(CLI::App& command) {
    AddTokenFlag(command, member_.token_file);
    command.add_option("--host", member_.host, "The address to listen on [127.0.0.1]");
    command.add_option("--advertise", member_.advertise,
                       "The name or address by which others reach it");
    command.add_option("--grpc-port", member_.grpc_port, "[any]");
    command.add_option("--http-port", member_.http_port, "[any]");
    CLI::Option* certificate =
        command.add_option("--tls-cert", member_.tls_certificate_file, "Its certificate, for TLS");
    CLI::Option* key =
        command.add_option("--tls-key", member_.tls_key_file, "That certificate's key");
    CLI::Option* authority =
        command.add_option("--tls-ca", member_.tls_authority_file, "The authority to trust");
    certificate->needs(key);
    key->needs(authority);
    authority->needs(certificate);
    command.add_option("--pulse-fd", member_.pulse_fd)->group(kHidden);
    command.add_flag("--reuse-ports", member_.reuse_ports)->group(kHidden);
  }

  static void AddTokenFlag(CLI::App& command, std::string& path) {
    command.add_option("--token-file", path, "Holds the job's token [$PACELINE_TOKEN]")
        ->type_name("FILE");
  }

  CLI::App app_{"Distributed training that ends with the same weights, whatever died.", "paceline"};
  std::function<Outcome()> action_;

  JobFlags job_;
  JobAddress address_;
  MemberOptions member_;
  std::string path_;
  std::string out_;
  std::optional<uint64_t> step_;
  uint32_t workers_ = 0;
  bool json_ = false;
};

}  // namespace
}  // namespace paceline

int main(int argc, char** argv) {
  // A closed pipe, or a limit on file sizes, is an error of the write and not the end of a job.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  // gRPC then finds hosts as the TCP transport does.
  setenv("GRPC_DNS_RESOLVER", "native", /*replace=*/0);
  try {
    return paceline::CommandLine().Run(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "paceline: %s\n", error.what());
    return paceline::kExitFailed;
  }
}
