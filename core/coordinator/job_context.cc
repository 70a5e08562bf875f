#include "core/coordinator/job_context.h"

#include <algorithm>
#include <utility>

#include "core/base/status_macros.h"
#include "core/model/placement.h"
#include "core/spec/job_spec.h"

namespace paceline {

JobContext::JobContext(Environment& environment, JobDirectory files)
    : env(environment),
      directory(std::move(files)),
      servers(ServerCount(directory.spec())),
      members(env, directory.state()),
      progress(checkpoint_step()) {
  plan_.set_name(directory.state().job().name());
}

absl::Status JobContext::Save(const pb::JobState& state) {
  RETURN_IF_ERROR(directory.Save(state));
  state_retry.OnDone();
  return absl::OkStatus();
}

pb::Plan& JobContext::Amend() {
  plan_.set_sequence(plan_.sequence() + 1);
  return plan_;
}

const Member* JobContext::Appoint(uint64_t current,
                                  const std::function<bool(const Member&)>& able) const {
  const Member* member = members.FindWorker([&](const Member& worker) {
    return worker.report.instance() == current && !members.IsSilent(worker);
  });
  if (member != nullptr && !picker.IsBarred(*member)) return member;
  // One that cannot reach the others may never get the weights, so it is only the last resort.
  const auto is_able = [&](const Member& worker) {
    return able(worker) && !members.IsSilent(worker);
  };
  const Member* other = members.FindWorker(
      [&](const Member& worker) { return is_able(worker) && !picker.IsBarred(worker); });
  return other != nullptr ? other : member != nullptr ? member : members.FindWorker(is_able);
}

void JobContext::AppointChief(bool (*able)(const pb::Report&)) {
  const Member* chief =
      Appoint(plan_.chief(), [&](const Member& worker) { return able(worker.report); });
  if (chief != nullptr && chief->report.instance() != plan_.chief()) {
    Amend().set_chief(chief->report.instance());
  }
}

Fence JobContext::fence() const {
  return {FenceId(directory.state()), Generation{directory.state().generation()}};
}

Step JobContext::checkpoint_step() const {
  return Step{directory.newest() == nullptr ? 0 : directory.newest()->step()};
}

bool JobContext::has_group() const {
  const pb::Manifest* newest = directory.newest();
  return HasGroup(directory.spec(),
                  newest != nullptr ? newest->declaration() : plan_.declaration());
}

uint32_t JobContext::server_copies() const {
  return std::min<uint32_t>(std::max(directory.spec().state_copies(), 1), servers);
}

bool JobContext::has_server_copies() const {
  const pb::JobState& state = directory.state();
  return server_copies() > 1 && std::cmp_equal(state.servers_size(), servers) &&
         std::cmp_equal(state.chunk_servers_size(), servers * server_copies());
}

bool JobContext::Trained() const {
  const pb::Manifest* newest = directory.newest();
  return newest != nullptr && IsFinalStep(plan_, Step{newest->step()});
}

// A checkpoint commits after its ledger lines, so trouble with those holds it up too.
const std::string& JobContext::CheckpointTrouble() const {
  return ledger_retry.trouble().empty() ? checkpoint_retry.trouble() : ledger_retry.trouble();
}

}  // namespace paceline
