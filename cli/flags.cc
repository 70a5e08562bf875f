#include "cli/flags.h"

#include <fmt/core.h>

#include <CLI/App.hpp>
#include <string>

namespace paceline {
namespace {

void AddTokenFlag(CLI::App& command, std::string& path) {
  command.add_option("--token-file", path, "Holds the job's token [$PACELINE_TOKEN]")
      ->type_name("FILE");
}

}  // namespace

void AddJobFlags(CLI::App& command, JobFlags& job) {
  command.add_option("-f,--file", job.file, "The job, in YAML or JSON")->type_name("FILE");
  command.add_option("--workers", job.workers, "Workers, in place of the file's [2]")
      ->type_name("N");
  command
      .add_option("--ps", job.servers,
                  "Parameter servers, in place of the file's [0, or 1 for ps and hybrid]")
      ->type_name("N");
  command.add_option("--set", job.overrides, "Change a field, as in spec.steps=300")
      ->type_name("PATH=VALUE")
      ->allow_extra_args(false);
}

void AddAddressFlags(CLI::App& command, JobAddress& address) {
  CLI::Option* directory =
      command.add_option("DIR", address.directory, "The directory of a `paceline run`");
  command.add_option("--coordinator", address.coordinator, "Or its coordinator's gRPC address")
      ->type_name("HOST:PORT")
      ->excludes(directory);
  AddTokenFlag(command, address.token_file);
  command
      .add_option("--tls-ca", address.tls_authority_file,
                  "For roles with --tls-cert: its authority")
      ->type_name("FILE");
}

void AddKubeconfigFlags(CLI::App& command, ClusterAddress& cluster) {
  command.add_option("-n,--namespace", cluster.ns,
                     "The job's namespace [the context's, or default]");
  command
      .add_option("--kubeconfig", cluster.kubeconfig, "How to reach the cluster [as kubectl does]")
      ->type_name("FILE");
  command.add_option("--context", cluster.context, "Which of its contexts [the current one]");
}

void AddServerFlags(CLI::App& command, ClusterAddress& cluster) {
  AddKubeconfigFlags(command, cluster);
  command.add_option("--server", cluster.server, "The job API's address, in place of a kubeconfig")
      ->type_name("URL")
      ->envname(kServerVariable);
}

void AddClusterFlags(CLI::App& command, ClusterAddress& cluster) {
  AddServerFlags(command, cluster);
  command
      .add_option("--token-file", cluster.token_file,
                  fmt::format("Holds a Kubernetes token [${}]", kApiTokenVariable))
      ->type_name("FILE");
  command
      .add_option(
          "--tls-ca", cluster.tls_authority_file,
          fmt::format("The authority to trust [${}, or the system's]", kApiAuthorityVariable))
      ->type_name("FILE");
}

void AddSubmitFlags(CLI::App& command, SubmitOptions& options) {
  command.add_option("--name", options.name, "The job's name [the file's, or the script's]");
  command.add_option("--image", options.image, "The workers' image: any with glibc and Python");
  command.add_option("--gpus", options.gpus, "NVIDIA GPUs for each worker")->type_name("N");
  CLI::Option* folder =
      command.add_option("--dir", options.folder, "A folder to upload, and to run the command in")
          ->type_name("DIR");
  command.add_option("--requirements", options.requirements, "For pip to install in each worker")
      ->type_name("FILE")
      ->needs(folder);
  command.add_flag("--wait", options.waits, "Follow the job and its prints, and exit as it does");
  command.add_option("--out", options.out, "Wait, and put the model, result and report there")
      ->type_name("DIR");
}

void AddClaimFlags(CLI::App& command, FilesOfJob& files, ClusterAddress& cluster) {
  command.add_option("--claim", files.claim, "The claim with its files [its own, or the last one]");
  command.add_option("--image", cluster.reader_image, "Paceline's, to open the claim [the job's]");
}

void AddMemberFlags(CLI::App& command, MemberOptions& options) {
  command.add_option("--coordinator", options.coordinator, "The coordinator's gRPC address")
      ->type_name("HOST:PORT")
      ->required();
  command.add_option("--index", options.index, "Its place among those of its role, from 0")
      ->required();
  AddHostFlags(command, options);
  command.add_option("--tcp-port", options.tcp_port, "The port for tensors over TCP [any]");
}

void AddHostFlags(CLI::App& command, HostOptions& options) {
  AddTokenFlag(command, options.token_file);
  command.add_option("--host", options.host, "The address to listen on [127.0.0.1]");
  command.add_option("--advertise", options.advertise,
                     "The name or address by which others reach it");
  command.add_option("--grpc-port", options.grpc_port, "The port for gRPC [any]");
  command.add_option("--http-port", options.http_port,
                     "The port for REST, probes and metrics [any]");
  CLI::Option* certificate = command.add_option("--tls-cert", options.tls_certificate_file,
                                                "Its certificate [one from the token]");
  CLI::Option* key =
      command.add_option("--tls-key", options.tls_key_file, "That certificate's key");
  CLI::Option* authority =
      command.add_option("--tls-ca", options.tls_authority_file, "The authority to trust");
  certificate->needs(key);
  key->needs(authority);
  authority->needs(certificate);
  command.add_option("--metrics", options.metrics)->envname("PACELINE_METRICS")->group(kHidden);
  command.add_option("--pulse-fd", options.pulse_fd)->group(kHidden);
  command.add_option("--status-token", options.status_token)->group(kHidden);
  command.add_option("--epoch", options.epoch)->group(kHidden);
  command.add_flag("--reuse-ports", options.reuse_ports)->group(kHidden);
}

}  // namespace paceline
