#include "io/s3/credentials.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <regex>

#include "absl/strings/ascii.h"
#include "absl/time/clock.h"
#include "core/base/status_macros.h"
#include "io/http/url.h"
#include "io/posix/disk.h"
#include "io/s3/xml.h"

namespace paceline::s3 {
namespace {

constexpr size_t kMaxTokenBytes = 64 << 10;
constexpr absl::Duration kRenewalMargin = absl::Minutes(5);

// The kubelet replaces such a file, so it is read each time.
absl::StatusOr<std::string> ReadToken(const std::string& path) {
  const absl::StatusOr<std::string> text = ReadInput(path, kMaxTokenBytes);
  if (!text.ok()) return absl::UnauthenticatedError(text.status().message());
  return std::string(absl::StripAsciiWhitespace(*text));
}

absl::Status Refusal(const std::string& who, long status, const std::string& code = "") {
  const std::string text = fmt::format("{} gave no credentials: HTTP {}{}{}", who, status,
                                       code.empty() ? "" : ", ", code);
  const bool may_pass =
      status >= 500 || status == 429 || code == "Throttling" || code == "IDPCommunicationError";
  return may_pass ? absl::UnavailableError(text) : absl::UnauthenticatedError(text);
}

absl::StatusOr<Credentials> Checked(const std::string& who, Credentials credentials,
                                    const std::string& expiry = "") {
  if (credentials.key_id.empty() || credentials.secret.empty()) {
    return absl::UnauthenticatedError(who + " must give both a key's id and its secret");
  }
  // They go into headers.
  if (!std::ranges::all_of(credentials.key_id + credentials.token, absl::ascii_isgraph)) {
    return absl::UnauthenticatedError(who + " has a key's id or a token with a space in it");
  }
  if (!expiry.empty() &&
      !absl::ParseTime(absl::RFC3339_full, expiry, &credentials.expiry, nullptr)) {
    return absl::UnauthenticatedError(who + " gave credentials with no readable expiry");
  }
  return credentials;
}

// Without TLS, a token may go only to this host, or to the agents of ECS and EKS.
bool MayGetAToken(const std::string& url) {
  static const std::regex kLocal(
      R"(http://(localhost|127(\.\d+){3}|\[::1\]|169\.254\.170\.23?|\[fd00:ec2::23\])(:\d+)?(/.*)?)");
  return url.starts_with("https://") || std::regex_match(url, kLocal);
}

}  // namespace

absl::StatusOr<Credentials> CredentialSource::Get(const Curl::Request& like) {
  const std::scoped_lock lock(mutex_);
  const absl::Time now = absl::Now();
  if (known_ && now < renewal_) return *known_;
  absl::StatusOr<Credentials> found = Find(like);
  if (found.ok()) {
    known_ = *std::move(found);
  } else if (!known_ || now >= known_->expiry) {
    return found;
  }
  renewal_ = known_->expiry - std::min(kRenewalMargin, (known_->expiry - now) / 2);
  return *known_;
}

void CredentialSource::Forget() {
  const std::scoped_lock lock(mutex_);
  known_.reset();
}

absl::StatusOr<Credentials> CredentialSource::Find(const Curl::Request& like) {
  const Credentials given{Variable("AWS_ACCESS_KEY_ID"), Variable("AWS_SECRET_ACCESS_KEY"),
                          Variable("AWS_SESSION_TOKEN")};
  if (!given.key_id.empty() || !given.secret.empty()) {
    return Checked("AWS_ACCESS_KEY_ID with AWS_SECRET_ACCESS_KEY", given);
  }
  const Curl::Request request{.stall = like.stall, .stop = like.stop};
  if (!Variable("AWS_WEB_IDENTITY_TOKEN_FILE").empty()) return FromWebIdentity(request);

  ASSIGN_OR_RETURN(const Profile profile, Profile::Read());
  const std::string who = "the AWS profile " + profile.name;
  const Credentials stored{profile["aws_access_key_id"], profile["aws_secret_access_key"],
                           profile["aws_session_token"]};
  for (const char* key : {"role_arn", "sso_session", "sso_start_url", "credential_process"}) {
    if (profile[key].empty()) continue;
    return absl::UnauthenticatedError(
        fmt::format("{} has {}, which Paceline does not follow. Run `eval \"$(aws configure "
                    "export-credentials --format env)\"` first",
                    who, key));
  }
  if (!stored.key_id.empty() || !stored.secret.empty()) return Checked(who, stored);
  return FromContainer(request);
}

absl::StatusOr<Credentials> CredentialSource::FromWebIdentity(Curl::Request request) {
  const std::string role = Variable("AWS_ROLE_ARN");
  if (role.empty()) {
    return absl::UnauthenticatedError("AWS_WEB_IDENTITY_TOKEN_FILE needs AWS_ROLE_ARN");
  }
  ASSIGN_OR_RETURN(const std::string token, ReadToken(Variable("AWS_WEB_IDENTITY_TOKEN_FILE")));
  const std::string session = Variable("AWS_ROLE_SESSION_NAME");
  const std::string form = fmt::format(
      "Action=AssumeRoleWithWebIdentity&Version=2011-06-15&RoleArn={}&RoleSessionName={}"
      "&WebIdentityToken={}",
      PercentEncode(role), PercentEncode(session.empty() ? "paceline" : session),
      PercentEncode(token));
  request.method = "POST";
  request.url = settings_.sts_endpoint.empty() ? "https://" + AwsHost("sts", settings_.region)
                                               : settings_.sts_endpoint;
  request.body = form;
  ASSIGN_OR_RETURN(const Curl::Reply reply, curl_.Send(request));

  const std::string who = "the token service, for " + role + ",";
  const Xml xml = ParseXml(reply.body);
  if (reply.status != 200)
    return Refusal(who, reply.status, xml.get("ErrorResponse.Error.Code", ""));
  const auto field = [&](const std::string& name) {
    return xml.get(
        "AssumeRoleWithWebIdentityResponse.AssumeRoleWithWebIdentityResult.Credentials." + name,
        "");
  };
  return Checked(who, {field("AccessKeyId"), field("SecretAccessKey"), field("SessionToken")},
                 field("Expiration"));
}

absl::StatusOr<Credentials> CredentialSource::FromContainer(Curl::Request request) {
  const std::string relative = Variable("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI");
  request.url = relative.empty() ? Variable("AWS_CONTAINER_CREDENTIALS_FULL_URI")
                                 : "http://169.254.170.2" + relative;
  if (request.url.empty()) return Credentials();
  const std::string who = "the endpoint in AWS_CONTAINER_CREDENTIALS_*_URI";
  if (!MayGetAToken(request.url)) {
    return absl::UnauthenticatedError(who + " must use https, or be on this host");
  }
  std::string token = Variable("AWS_CONTAINER_AUTHORIZATION_TOKEN");
  if (const std::string path = Variable("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"); !path.empty()) {
    ASSIGN_OR_RETURN(token, ReadToken(path));
  }
  if (!std::ranges::all_of(token, absl::ascii_isprint)) {
    return absl::UnauthenticatedError("the container's authorization token must be one line");
  }
  if (!token.empty()) request.headers.push_back("Authorization: " + token);
  request.uses_proxy = false;
  ASSIGN_OR_RETURN(const Curl::Reply reply, curl_.Send(request));
  if (reply.status != 200) return Refusal(who, reply.status);

  const auto json = nlohmann::json::parse(reply.body, nullptr, /*allow_exceptions=*/false);
  const auto field = [&](const char* name) -> std::string {
    return json.contains(name) && json[name].is_string() ? json[name] : "";
  };
  return Checked(who, {field("AccessKeyId"), field("SecretAccessKey"), field("Token")},
                 field("Expiration"));
}

}  // namespace paceline::s3
