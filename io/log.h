// The process's log, on standard error. Any thread may write to it.
#pragma once

#include <string>
#include <string_view>

namespace paceline {

// Puts `name` on every line from now on.
void NameLog(const std::string& name);

void LogInfo(std::string_view text);
void LogWarning(std::string_view text);
void LogError(std::string_view text);

}  // namespace paceline
