#include "io/s3/settings.h"

#include <fmt/core.h>

#include <algorithm>
#include <boost/property_tree/ini_parser.hpp>
#include <initializer_list>
#include <regex>
#include <sstream>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "core/base/status_macros.h"
#include "io/posix/disk.h"
#include "io/posix/environment.h"

namespace paceline::s3 {
namespace {

constexpr size_t kMaxSharedFileBytes = 4 << 20;

std::string FirstOf(std::initializer_list<std::string> choices) {
  const auto* found = std::ranges::find_if_not(choices, &std::string::empty);
  return found == choices.end() ? "" : *found;
}

// Adds the section's values to `profile`, and returns whether there are any.
absl::StatusOr<bool> ReadSection(const std::string& path, const std::string& section,
                                 Profile& profile) {
  const absl::StatusOr<std::string> text = ReadInput(path, kMaxSharedFileBytes);
  if (absl::IsNotFound(text.status())) return false;
  RETURN_IF_ERROR(text.status());
  boost::property_tree::ptree sections;
  // The indented lines under a name without a value are settings of one service.
  static const std::regex kNested(R"(=[ \t\r]*(\n[ \t][^\n]*)+)");
  std::istringstream lines(
      std::regex_replace(std::string(absl::StripPrefix(*text, "\xef\xbb\xbf")), kNested, "="));
  try {
    boost::property_tree::read_ini(lines, sections);
  } catch (const boost::property_tree::ini_parser_error& error) {
    return absl::InvalidArgumentError(
        fmt::format("{}:{}: {}", path, error.line(), error.message()));
  }
  const auto found = sections.find(section);
  if (found == sections.not_found()) return false;
  for (const auto& [key, value] : found->second) {
    profile.values[absl::AsciiStrToLower(key)] = value.data();
  }
  return true;
}

// Its text is not repeated, since it may hold a password.
absl::StatusOr<std::string> AsEndpoint(std::string url) {
  if (url.empty()) return url;
  if ((!url.starts_with("http://") && !url.starts_with("https://")) ||
      url.find_first_of("@?# ") != std::string::npos) {
    return absl::InvalidArgumentError(
        "the endpoint in AWS_ENDPOINT_URL, or the profile's endpoint_url, must be "
        "http://host[:port] or https://host[:port]");
  }
  url.erase(url.find_last_not_of('/') + 1);
  return url;
}

}  // namespace

std::string Variable(const char* name) {
  return std::string(absl::StripAsciiWhitespace(EnvironmentVariable(name)));
}

absl::StatusOr<Profile> Profile::Read() {
  const std::string folder = Variable("HOME") + "/.aws/";
  const std::string config = FirstOf({Variable("AWS_CONFIG_FILE"), folder + "config"});
  const std::string credentials =
      FirstOf({Variable("AWS_SHARED_CREDENTIALS_FILE"), folder + "credentials"});
  Profile profile{.name = FirstOf({Variable("AWS_PROFILE"), "default"})};
  const bool is_default = profile.name == "default";
  ASSIGN_OR_RETURN(
      const bool configured,
      ReadSection(config, is_default ? profile.name : "profile " + profile.name, profile));
  ASSIGN_OR_RETURN(const bool has_keys, ReadSection(credentials, profile.name, profile));
  if (is_default || configured || has_keys) return profile;
  return absl::InvalidArgumentError(fmt::format("AWS_PROFILE names {}, which neither {} nor {} has",
                                                profile.name, config, credentials));
}

std::string Profile::operator[](const std::string& key) const {
  const auto found = values.find(key);
  return found == values.end() ? "" : found->second;
}

absl::StatusOr<Settings> Settings::Read() {
  ASSIGN_OR_RETURN(const Profile profile, Profile::Read());
  Settings settings{.region = FirstOf({Variable("AWS_REGION"), Variable("AWS_DEFAULT_REGION"),
                                       profile["region"], "us-east-1"})};
  if (!IsRegion(settings.region)) {
    return absl::InvalidArgumentError(
        fmt::format("'{}' is not a region, such as eu-west-1", settings.region));
  }
  const std::string any = FirstOf({Variable("AWS_ENDPOINT_URL"), profile["endpoint_url"]});
  ASSIGN_OR_RETURN(settings.endpoint, AsEndpoint(FirstOf({Variable("AWS_ENDPOINT_URL_S3"), any})));
  ASSIGN_OR_RETURN(settings.sts_endpoint,
                   AsEndpoint(FirstOf({Variable("AWS_ENDPOINT_URL_STS"), any})));
  return settings;
}

std::string AwsHost(const std::string& service, const std::string& region) {
  return fmt::format("{}.{}.amazonaws.com{}", service, region,
                     region.starts_with("cn-") ? ".cn" : "");
}

bool IsRegion(const std::string& text) {
  return !text.empty() && std::ranges::all_of(text, [](char c) {
    return absl::ascii_isalnum(c) || c == '-' || c == '_';
  });
}

}  // namespace paceline::s3
