#include "core/model/sources.h"

#include <fmt/core.h>

#include <map>
#include <set>
#include <string_view>

namespace paceline {
namespace {

std::vector<const pb::Source*> ChangedSources(const Sources& recorded, const Sources& now) {
  // Two files of a command may have one name.
  std::map<std::string_view, std::set<uint64_t>> checksums;
  for (const pb::Source& source : now) checksums[source.name()].insert(source.checksum());
  std::vector<const pb::Source*> changed;
  for (const pb::Source& source : recorded) {
    const auto found = checksums.find(source.name());
    if (found == checksums.end() || found->second.contains(source.checksum())) continue;
    changed.push_back(&source);
  }
  return changed;
}

}  // namespace

std::vector<std::string> Changes(const Sources& recorded, const Sources& now) {
  std::vector<std::string> changes;
  for (const pb::Source* source : ChangedSources(recorded, now)) {
    changes.push_back(source->name() + " has changed");
  }
  return changes;
}

absl::Status CheckFixedSources(const Sources& recorded, const Sources& now) {
  for (const pb::Source* source : ChangedSources(recorded, now)) {
    if (!source->fixed()) continue;
    return absl::FailedPreconditionError(
        fmt::format("the data in {} has changed since the job began. Restore the file, or train "
                    "anew in another directory (--out)",
                    source->name()));
  }
  return absl::OkStatus();
}

}  // namespace paceline
