// This process's environment variables, and what exec takes of them.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace paceline {

// Empty if it is not set.
std::string EnvironmentVariable(const char* name);

// No value removes the variable.
using EnvironmentChanges = std::map<std::string, std::optional<std::string>>;

// This process's environment with those changes, as NAME=value.
std::vector<std::string> ChangedEnvironment(const EnvironmentChanges& changes);

// An `argv` or `envp`, which points into `strings`.
std::vector<char*> NullTerminated(std::vector<std::string>& strings);

}  // namespace paceline
