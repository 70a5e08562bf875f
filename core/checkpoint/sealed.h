// A message as a small file that says what it is, and shows when it has been damaged:
//
//   paceline-checkpoint 2 5f0e8c1d2b3a4967     the format, its version, and the XXH3 of the rest
//   { ...the message as JSON... }
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "core/checkpoint/file_system.h"

namespace google::protobuf {
class Message;
}

namespace paceline {

struct Format {
  std::string_view name;
  uint32_t version = 0;
};

std::string Seal(Format format, const google::protobuf::Message& message);

// Fails with DataLoss if the text is damaged, and with FailedPrecondition if its version is newer.
absl::Status Unseal(Format format, std::string_view text, std::string_view path,
                    google::protobuf::Message& message);
absl::Status ReadSealed(Format format, File& file, google::protobuf::Message& message);
absl::Status ReadSealed(Format format, FileSystem& files, const std::string& path,
                        google::protobuf::Message& message);

}  // namespace paceline
