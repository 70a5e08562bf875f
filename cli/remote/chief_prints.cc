#include "cli/remote/chief_prints.h"

#include <fmt/core.h>

#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "operator/pod/layout.h"

namespace paceline {
namespace {

// As io/log.cc writes them, in text or in JSON.
bool IsWorkersOwn(absl::string_view line, uint32_t worker) {
  if (absl::StartsWith(line, R"({"time":")")) return absl::StrContains(line, R"("role":"worker")");
  const std::vector<absl::string_view> words = absl::StrSplit(line, absl::MaxSplits(' ', 3));
  return words.size() == 4 && absl::EndsWith(words[0], "Z") &&
         words[2] == fmt::format("worker-{}:", worker);
}

}  // namespace

std::string ChiefPrints::Take(uint32_t worker, const std::string& pod, std::string_view lines) {
  Log& log = logs_[worker];
  if (log.pod != pod) log = {.pod = pod};
  std::string shown;
  for (size_t end = 0; (end = lines.find('\n')) != std::string_view::npos;
       lines.remove_prefix(end + 1)) {
    const std::string whole(lines.substr(0, end));
    absl::string_view line = absl::StripSuffix(whole, "\r");
    // The script may have left a line unfinished before one of these.
    const bool loops = absl::ConsumeSuffix(&line, kube::kBeganLooping);
    const bool became = absl::ConsumeSuffix(&line, kube::kBecameChief);
    const bool ceased = absl::ConsumeSuffix(&line, kube::kCeasedToBeChief);
    const bool announces = loops || became || ceased;
    // A progress bar redraws its line, of which a terminal would show the last state.
    line.remove_prefix(line.rfind('\r') + 1);
    if ((!announces || !line.empty()) && !IsWorkersOwn(line, worker)) {
      const bool is_early = !log.has_looped && ++log.early_lines > early_lines_shown_;
      if (is_early) ++early_lines_shown_;
      if (is_early || log.has_chief) shown += std::string(line) + "\n";
    }
    log.has_chief = became || (log.has_chief && !ceased);
    log.has_looped = log.has_looped || announces;
  }
  return shown;
}

std::vector<uint32_t> ChiefPrints::chiefs() const {
  std::vector<uint32_t> workers;
  for (const auto& [worker, log] : logs_) {
    if (log.has_chief) workers.push_back(worker);
  }
  return workers;
}

}  // namespace paceline
