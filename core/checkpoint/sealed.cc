#include "core/checkpoint/sealed.h"

#include <fmt/core.h>
#include <google/protobuf/message.h>
#include <google/protobuf/util/json_util.h>
#include <xxhash.h>

#include <charconv>
#include <tuple>

#include "core/base/status_macros.h"

namespace paceline {
namespace {

constexpr size_t kMaxSealedBytes = 256 << 20;

std::string Header(Format format, std::string_view body) {
  return fmt::format("{} {} {:016x}", format.name, format.version,
                     XXH3_64bits(body.data(), body.size()));
}

// The version that a header claims, or 0.
uint32_t VersionOf(std::string_view header, std::string_view name) {
  uint32_t version = 0;
  if (header.starts_with(name) && header.size() > name.size()) {
    std::from_chars(header.begin() + name.size() + 1, header.end(), version);
  }
  return version;
}

}  // namespace

std::string Seal(Format format, const google::protobuf::Message& message) {
  google::protobuf::util::JsonPrintOptions options;
  options.add_whitespace = true;
  std::string body;
  std::ignore = google::protobuf::util::MessageToJsonString(message, &body, options);
  return Header(format, body) + "\n" + body;
}

absl::Status Unseal(Format format, std::string_view text, std::string_view path,
                    google::protobuf::Message& message) {
  const auto damaged = [&](std::string_view why) {
    return absl::DataLossError(fmt::format("{} is damaged: {}", path, why));
  };
  const size_t newline = text.find('\n');
  const std::string_view header = text.substr(0, newline);
  const uint32_t version = VersionOf(header, format.name);
  if (version > format.version) {
    return absl::FailedPreconditionError(
        fmt::format("{} has format version {}, and this Paceline reads up to {}: use a newer one",
                    path, version, format.version));
  }
  if (version == 0 || newline == std::string_view::npos) {
    return damaged(fmt::format("it does not start with a {} line", format.name));
  }
  const std::string_view body = text.substr(newline + 1);
  if (header != Header({format.name, version}, body)) return damaged("its checksum does not match");
  const auto parsed =
      google::protobuf::util::JsonStringToMessage({body.data(), body.size()}, &message);
  return parsed.ok() ? absl::OkStatus() : damaged("it holds something else");
}

absl::Status ReadSealed(Format format, File& file, google::protobuf::Message& message) {
  ASSIGN_OR_RETURN(const std::string text, ReadFile(file, kMaxSealedBytes));
  return Unseal(format, text, file.path(), message);
}

absl::Status ReadSealed(Format format, FileSystem& files, const std::string& path,
                        google::protobuf::Message& message) {
  ASSIGN_OR_RETURN(const auto file, files.Open(path, FileSystem::Mode::kRead));
  return ReadSealed(format, *file, message);
}

}  // namespace paceline
