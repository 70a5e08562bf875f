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

void AddServerFlags(CLI::App& command, ClusterAddress& cluster) {
  command.add_option("--server", cluster.server, "The job API's address")
      ->type_name("URL")
      ->envname(kServerVariable);
  command.add_option("-n,--namespace", cluster.ns, "The job's namespace [default]");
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
