#include "operator/kube/exec_plugin.h"

#include <fmt/core.h>
#include <unistd.h>

#include <string>
#include <utility>

#include "absl/strings/escaping.h"
#include "core/base/status_macros.h"
#include "operator/subprocess.h"

namespace paceline::kube {
namespace {

constexpr const char* kExecCredential = "ExecCredential";

Json ClusterInfo(const Json& cluster, const HttpClient::Options& server) {
  Json info = {{"server", server.url}};
  if (!server.server_name.empty()) info["tls-server-name"] = server.server_name;
  if (!server.verify_server) info["insecure-skip-tls-verify"] = true;
  if (!server.authority.empty()) {
    info["certificate-authority-data"] = absl::Base64Escape(server.authority);
  }
  const Json& own = Find(At(cluster, "extensions"), "name", "client.authentication.k8s.io/exec");
  if (!own.is_null()) info["config"] = At(own, "extension");
  return info;
}

// YAML reads an unquoted 3600 as a number.
std::string AsWord(const Json& value) {
  if (value.is_null()) return "";
  return value.is_string() ? value.get<std::string>() : Dump(value);
}

absl::StatusOr<Subprocess> PluginOf(const Json& exec, const std::filesystem::path& folder) {
  std::string program = TextAt(exec, "command");
  if (program.empty() || TextAt(exec, "apiVersion").empty()) {
    return absl::InvalidArgumentError("`exec` needs a command and an apiVersion");
  }
  if (program.find('/') != std::string::npos) program = folder / program;
  const std::string mode = TextAt(exec, "interactiveMode");
  Subprocess plugin{.command = {program},
                    .reads_our_input = mode != "Never" && isatty(STDIN_FILENO) != 0};
  if (mode == "Always" && !plugin.reads_our_input) {
    return absl::FailedPreconditionError("the `exec` plugin " + program + " needs a terminal");
  }
  for (const Json& word : At(exec, "args")) plugin.command.push_back(AsWord(word));
  for (const Json& variable : At(exec, "env")) {
    plugin.environment[TextAt(variable, "name")] = AsWord(At(variable, "value"));
  }
  return plugin;
}

}  // namespace

absl::Status RunExecPlugin(const Json& exec, const Json& cluster,
                           const std::filesystem::path& folder, Credentials& credentials) {
  ASSIGN_OR_RETURN(Subprocess plugin, PluginOf(exec, folder));
  const std::string version = TextAt(exec, "apiVersion");
  Json request = {{"apiVersion", version},
                  {"kind", kExecCredential},
                  {"spec", {{"interactive", plugin.reads_our_input}}}};
  if (At(exec, "provideClusterInfo") == true) {
    request["spec"]["cluster"] = ClusterInfo(cluster, credentials.server);
  }
  plugin.environment["KUBERNETES_EXEC_INFO"] = Dump(request);

  const absl::StatusOr<std::string> output = RunToItsEnd(plugin);
  if (!output.ok()) {
    const std::string hint = absl::IsNotFound(output.status()) ? TextAt(exec, "installHint") : "";
    return absl::FailedPreconditionError(fmt::format("the `exec` plugin failed: {}{}{}",
                                                     std::string(output.status().message()),
                                                     hint.empty() ? "" : ". ", hint));
  }
  const Json answer = ParseJson(*output);
  const Json& status = At(answer, "status");
  std::string certificate = TextAt(status, "clientCertificateData");
  credentials.token = TextAt(status, "token");
  if (TextAt(answer, "kind") != kExecCredential || TextAt(answer, "apiVersion") != version ||
      (credentials.token.empty() && certificate.empty())) {
    return absl::FailedPreconditionError(
        fmt::format("the `exec` plugin {} printed no {} of {} with a token or a certificate",
                    plugin.command[0], kExecCredential, version));
  }
  if (!certificate.empty()) {
    credentials.server.certificate = std::move(certificate);
    credentials.server.key = TextAt(status, "clientKeyData");
  }
  credentials.expires =
      ParseTime(TextAt(status, "expirationTimestamp")).value_or(absl::InfiniteFuture());
  return absl::OkStatus();
}

}  // namespace paceline::kube
