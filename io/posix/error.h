// errno as a status.
#pragma once

#include <cerrno>
#include <string>
#include <string_view>
#include <system_error>

#include "absl/status/status.h"

namespace paceline {

// "cannot <action> <object>: <reason>". NotFound if nothing has that name, and else Unavailable.
inline absl::Status SystemError(std::string_view action, std::string_view object,
                                int error = errno) {
  const std::string text = "cannot " + std::string(action) + " " + std::string(object) + ": " +
                           std::generic_category().message(error);
  return error == ENOENT || error == ENOTDIR ? absl::NotFoundError(text)
                                             : absl::UnavailableError(text);
}

// For calls that fail only when the process is out of memory or descriptors.
inline int OrThrow(int result, const char* call) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), call);
  return result;
}

}  // namespace paceline
