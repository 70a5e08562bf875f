#include "core/worker/launch.h"

#include <algorithm>
#include <array>

namespace paceline {

std::vector<std::string> ProgramFiles(const pb::Workers& workers) {
  // Any other argument may name a file that the program writes.
  std::vector<std::string> files;
  for (const std::string& word : workers.command()) {
    if (word.ends_with(".py") || word.ends_with(".sh")) files.push_back(word);
  }
  if (files.empty() && !workers.command().empty()) files.emplace_back("/proc/self/exe");
  return files;
}

bool EndsWithImportError(std::string_view output) {
  constexpr std::array<std::string_view, 5> kErrors = {
      "ImportError: ", "ModuleNotFoundError: ", "SyntaxError: ", "IndentationError: ",
      "TabError: "};
  const std::string_view last_line = output.substr(output.rfind('\n') + 1);
  return std::ranges::any_of(kErrors,
                             [&](std::string_view error) { return last_line.starts_with(error); });
}

}  // namespace paceline
