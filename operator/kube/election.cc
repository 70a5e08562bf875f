#include "operator/kube/election.h"

#include <utility>

#include "absl/time/clock.h"
#include "core/base/status_macros.h"
#include "io/log.h"
#include "operator/kube/resources.h"

namespace paceline::kube {

void Election::Run(const std::stop_token& stop, const std::function<void()>& on_elected) {
  const Duration term = options_.term;
  std::string complaint;
  bool led = false;
  do {
    const Time led_until = lead_until_;
    const std::string problem(Campaign().message());
    if (std::exchange(complaint, problem) != problem && !problem.empty()) {
      LogWarning("cannot claim the lease: " + problem);
    }
    const bool leads = leading();
    // Even if the lead lapsed only while it was being renewed, work was dropped meanwhile.
    if (leads && led_until <= Now()) on_elected();
    if (std::exchange(led, leads) != leads) LogInfo(leads ? "leading" : "no longer leading");
  } while (SleepUntil(Now() + (led ? term / 5 : term / 20), stop));
}

void Election::Resign() {
  if (lead_until_.exchange({}) <= Now()) return;
  lease_["spec"]["holderIdentity"] = "";
  client_.Update(kLeases.Path(options_.ns, options_.name), lease_).IgnoreError();
}

absl::Status Election::Campaign() {
  const std::string path = kLeases.Path(options_.ns, options_.name);
  const absl::StatusOr<Json> found = client_.Get(path);
  if (!found.ok() && !absl::IsNotFound(found.status())) return found.status();
  Json lease = found.value_or(Json{{"metadata", {{"name", options_.name}}}});
  if (At(lease, "spec") != At(lease_, "spec")) seen_since_ = Now();
  lease_ = lease;

  Json& spec = lease["spec"];
  const std::string holder = TextAt(spec, "holderIdentity");
  const std::string now = Timestamp(absl::Now(), 6);
  if (holder != options_.identity) {
    lead_until_ = Time();
    const std::chrono::seconds term(IntegerAt(spec, "leaseDurationSeconds").value_or(0));
    if (!holder.empty() && Now() - seen_since_ < term) return absl::OkStatus();
    spec["holderIdentity"] = options_.identity;
    spec["acquireTime"] = now;
    spec["leaseTransitions"] = IntegerAt(spec, "leaseTransitions").value_or(-1) + 1;
  }
  spec["leaseDurationSeconds"] = options_.term.count();
  spec["renewTime"] = now;

  const Time sent = Now();
  absl::StatusOr<Json> written =
      found.ok() ? client_.Update(path, lease) : client_.Create(kLeases.Path(options_.ns), lease);
  if (absl::IsAborted(written.status()) || absl::IsAlreadyExists(written.status())) {
    return absl::OkStatus();  // Another was quicker.
  }
  ASSIGN_OR_RETURN(lease_, std::move(written));
  lead_until_ = sent + Duration(options_.term) * 7 / 10;
  return absl::OkStatus();
}

}  // namespace paceline::kube
