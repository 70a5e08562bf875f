#include "operator/keys.h"

#include "absl/strings/escaping.h"
#include "core/base/status_macros.h"
#include "core/checkpoint/sha256.h"

namespace paceline::kube {

absl::StatusOr<OperatorKeys> ShareKeys(Client& client, const std::string& ns,
                                       const std::string& name) {
  const Json metadata = {{"name", name}, {"namespace", ns}};
  const Token fresh = Token::Generate();
  // The certificates are kept with the key, since each derivation signs them differently.
  const Json entries = {{"key", fresh.text()},
                        {"ca.crt", Authority(fresh, "operator").certificate()},
                        {"jobs.crt", Authority(fresh, "jobs").certificate()}};
  absl::StatusOr<Json> secret = client.Get(kSecrets.Path(ns, name));
  if (absl::IsNotFound(secret.status())) {
    secret = client.Create(kSecrets.Path(ns),
                           {{"metadata", metadata}, {"immutable", true}, {"stringData", entries}});
  }
  if (absl::IsAlreadyExists(secret.status())) secret = client.Get(kSecrets.Path(ns, name));
  RETURN_IF_ERROR(secret.status());

  const auto entry = [&](const char* key) {
    std::string text;
    return absl::Base64Unescape(TextAt(*secret, "data", key), &text) ? text : "";
  };
  const Token key(entry("key"));
  if (!key.CheckIsLong().ok()) {
    return absl::FailedPreconditionError("the Secret " + name +
                                         " is not the operator's: delete it");
  }
  const Json certificates = {{"ca.crt", entry("ca.crt")}, {"jobs.crt", entry("jobs.crt")}};
  RETURN_IF_ERROR(
      client.Apply(kConfigMaps, {{"metadata", metadata}, {"data", certificates}}).status());
  return OperatorKeys{
      {key, "operator"}, {key, "jobs"}, Token(Sha256().Add(key.text() + " files").Finish())};
}

}  // namespace paceline::kube
