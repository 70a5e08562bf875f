#include "operator/kube/credentials.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_split.h"
#include "core/base/status_macros.h"
#include "core/spec/limits.h"
#include "io/posix/disk.h"
#include "io/posix/environment.h"
#include "operator/kube/exec_plugin.h"
#include "operator/kube/json.h"

namespace paceline::kube {
namespace {

absl::StatusOr<std::string> ReadTrimmed(const std::string& path) {
  ASSIGN_OR_RETURN(std::string text, ReadInput(path, kMaxSpecBytes));
  absl::StripAsciiWhitespace(&text);
  return text;
}

absl::StatusOr<Credentials> FromServiceAccount(const std::string& host) {
  const std::string folder = "/var/run/secrets/kubernetes.io/serviceaccount/";
  Credentials credentials;
  credentials.server.url = fmt::format(
      fmt::runtime(host.find(':') == std::string::npos ? "https://{}:{}" : "https://[{}]:{}"), host,
      EnvironmentVariable("KUBERNETES_SERVICE_PORT"));
  ASSIGN_OR_RETURN(credentials.server.authority, ReadTrimmed(folder + "ca.crt"));
  ASSIGN_OR_RETURN(credentials.token, ReadTrimmed(folder + "token"));
  ASSIGN_OR_RETURN(credentials.home, ReadTrimmed(folder + "namespace"));
  return credentials;
}

// A context, a cluster, a user, or a whole kubeconfig, with the file that it came from.
struct Section {
  Json fields;
  std::filesystem::path file;

  [[nodiscard]] absl::Status Error(std::string_view problem) const {
    return absl::InvalidArgumentError(fmt::format("{}: {}", file.string(), problem));
  }

  // What is given as `<key>-data`, or else in the file that `key` names.
  [[nodiscard]] absl::StatusOr<std::string> Content(const std::string& key) const {
    if (const std::string encoded = TextAt(fields, key + "-data"); !encoded.empty()) {
      std::string decoded;
      if (!absl::Base64Unescape(encoded, &decoded)) return Error(key + "-data is not base64");
      return decoded;
    }
    const std::string path = TextAt(fields, key);
    if (path.empty()) return "";
    return ReadTrimmed(file.parent_path() / path);
  }
};

// Of several files, the first that has the name decides.
absl::StatusOr<Section> FindSection(const std::vector<Section>& files, const std::string& kind,
                                    const std::string& name) {
  for (const Section& file : files) {
    const Json& entry = Find(At(file.fields, kind + "s"), "name", name);
    if (!entry.is_null()) return Section{At(entry, kind), file.file};
  }
  return files[0].Error(fmt::format("there is no {} called \"{}\"", kind, name));
}

absl::Status AddUser(const Section& user, const Section& cluster, Credentials& credentials) {
  for (const char* key : {"auth-provider", "username", "as"}) {
    if (At(user.fields, key).is_null()) continue;
    return user.Error(fmt::format(
        "a user with `{}` is not supported; give `exec`, a token or a client certificate", key));
  }
  ASSIGN_OR_RETURN(credentials.server.certificate, user.Content("client-certificate"));
  ASSIGN_OR_RETURN(credentials.server.key, user.Content("client-key"));
  ASSIGN_OR_RETURN(credentials.token, user.Content("tokenFile"));
  if (credentials.token.empty()) credentials.token = TextAt(user.fields, "token");
  const Json& exec = At(user.fields, "exec");
  // As with kubectl, credentials that are written out come first.
  if (exec.is_null() || !credentials.token.empty() || !credentials.server.certificate.empty()) {
    return absl::OkStatus();
  }
  const absl::Status ran = RunExecPlugin(
      exec, cluster.fields, std::filesystem::absolute(user.file).parent_path(), credentials);
  return ran.ok() ? ran : user.Error(std::string(ran.message()));
}

absl::StatusOr<Credentials> FromKubeconfig(const std::vector<std::string>& paths,
                                           std::string current) {
  std::vector<Section> files;
  for (const std::string& path : paths) {
    if (paths.size() > 1 && !std::filesystem::exists(path)) continue;
    ASSIGN_OR_RETURN(const std::string text, ReadInput(path, kMaxSpecBytes));
    ASSIGN_OR_RETURN(Json fields, ParseYaml(text, path));
    if (current.empty()) current = TextAt(fields, "current-context");
    files.push_back({std::move(fields), path});
  }
  if (files.empty()) return absl::NotFoundError("no file that KUBECONFIG names exists");
  if (current.empty()) return files[0].Error("current-context is not set");

  Credentials credentials;
  ASSIGN_OR_RETURN(const Section context, FindSection(files, "context", current));
  if (const std::string home = TextAt(context.fields, "namespace"); !home.empty()) {
    credentials.home = home;
  }
  ASSIGN_OR_RETURN(const Section cluster,
                   FindSection(files, "cluster", TextAt(context.fields, "cluster")));
  if (!TextAt(cluster.fields, "proxy-url").empty()) {
    return cluster.Error("a cluster with `proxy-url` is not supported");
  }
  credentials.server.url = TextAt(cluster.fields, "server");
  credentials.server.server_name = TextAt(cluster.fields, "tls-server-name");
  credentials.server.verify_server = At(cluster.fields, "insecure-skip-tls-verify") != true;
  ASSIGN_OR_RETURN(credentials.server.authority, cluster.Content("certificate-authority"));
  if (const std::string name = TextAt(context.fields, "user"); !name.empty()) {
    ASSIGN_OR_RETURN(const Section user, FindSection(files, "user", name));
    RETURN_IF_ERROR(AddUser(user, cluster, credentials));
  }
  return credentials;
}

std::vector<std::string> UsualKubeconfigs() {
  const std::string paths = EnvironmentVariable("KUBECONFIG");
  if (paths.empty()) return {EnvironmentVariable("HOME") + "/.kube/config"};
  return absl::StrSplit(paths, ':', absl::SkipEmpty());
}

bool UsesServiceAccount() {
  return EnvironmentVariable("KUBECONFIG").empty() &&
         !EnvironmentVariable("KUBERNETES_SERVICE_HOST").empty();
}

}  // namespace

absl::StatusOr<Credentials> LoadCredentials(const std::string& kubeconfig,
                                            const std::string& context) {
  if (!kubeconfig.empty()) return FromKubeconfig({kubeconfig}, context);
  if (context.empty() && UsesServiceAccount()) {
    return FromServiceAccount(EnvironmentVariable("KUBERNETES_SERVICE_HOST"));
  }
  return FromKubeconfig(UsualKubeconfigs(), context);
}

bool HasCredentials() {
  return UsesServiceAccount() ||
         std::ranges::any_of(UsualKubeconfigs(), [](const std::string& path) {
           std::error_code ignored;
           return std::filesystem::exists(path, ignored);
         });
}

}  // namespace paceline::kube
