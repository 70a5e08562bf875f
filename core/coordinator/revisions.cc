#include "core/coordinator/revisions.h"

#include <fmt/format.h>

#include <algorithm>

namespace paceline {
namespace {

// Every checkpoint carries the history.
constexpr int kMaxRevisions = 256;
constexpr size_t kMaxListedChanges = 8;

}  // namespace

std::string AddRevision(Step step, const std::vector<std::string>& changes, pb::History& history) {
  auto& revisions = *history.mutable_revisions();
  // The first stays, since it says up to where the job was as it began.
  if (revisions.size() == kMaxRevisions) revisions.erase(revisions.begin() + 1);
  pb::History::Revision& revision = *revisions.Add();
  revision.set_step(step);
  const size_t listed = std::min(changes.size(), kMaxListedChanges);
  for (size_t i = 0; i < listed; ++i) revision.add_changes(changes[i]);
  if (listed < changes.size())
    revision.add_changes(fmt::format("{} more", changes.size() - listed));
  return fmt::format("the job goes on after step {} with a change: {}", revision.step(),
                     fmt::join(revision.changes(), "; "));
}

Step LastRevised(const pb::History& history) {
  return Step{history.revisions().empty() ? 0 : history.revisions().rbegin()->step()};
}

void AddRollback(Step step, pb::History& history) {
  history.set_rollbacks(history.rollbacks() + 1);
  for (pb::History::Revision& revision : *history.mutable_revisions()) {
    revision.set_step(std::min<uint64_t>(revision.step(), step));
  }
}

bool SourceWatch::IsNew(const pb::Report& report) {
  const pb::ProgramReport& program = report.program();
  // The trainer that has made the initial weights is what the others must fit.
  const bool initialized = report.has_snapshot() && report.has_declaration();
  if (program.sources().empty() || !(program.fits() || initialized)) return false;
  std::string key;
  for (const pb::Source& source : program.sources()) source.AppendToString(&key);
  return seen_.insert(std::move(key)).second;
}

}  // namespace paceline
