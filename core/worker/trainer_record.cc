#include "core/worker/trainer_record.h"

#include <fmt/core.h>

#include <optional>

#include "core/base/utf8.h"
#include "core/runtime/identity.h"

namespace paceline {
namespace {

constexpr size_t kMaxWarningBytes = 1024;
constexpr size_t kMaxTrainerWarnings = 16;
constexpr size_t kMaxRecentRestarts = 4;

}  // namespace

Duration TrainerRecord::Restart(pb::Restart::Cause cause, const std::string& why,
                                const pb::JobSpec& spec, Step furthest) {
  const std::optional<Duration> delay = budget_.Spend(furthest, spec.backoff_limit());
  if (!delay) {
    Fail(fmt::format("{} used up backoffLimit ({} restarts without progress): {}", Name(),
                     spec.backoff_limit(), why));
    return {};
  }
  env_.Log(Severity::kWarning, fmt::format("restarting {}: {}", Name(), why));
  if (recent_restarts_.size() == kMaxRecentRestarts) recent_restarts_.pop_front();
  pb::Restart& restart = recent_restarts_.emplace_back();
  restart.set_trainer(index_);
  restart.set_number(++restarts_);
  restart.set_cause(cause);
  restart.set_text(Abridge(why, kMaxWarningBytes));
  return *delay;
}

void TrainerRecord::Refuse(std::string_view why) {
  refusal_ = fmt::format("{} cannot run: {}", Name(), why);
}

void TrainerRecord::Warn(std::string_view text) {
  if (warnings_.size() < kMaxTrainerWarnings) warnings_.insert(Abridge(text, kMaxWarningBytes));
}

void TrainerRecord::FillReport(pb::Report& report) const {
  for (const std::string& warning : warnings_) report.add_warnings(warning);
  if (!refusal_.empty()) report.set_refusal(refusal_);
  if (!failure_.empty()) report.set_failure(failure_);
  report.set_trainer_restarts(report.trainer_restarts() + restarts_);
  for (const pb::Restart& restart : recent_restarts_) *report.add_restarts() = restart;
}

std::string TrainerRecord::Name() const { return ProcessName(pb::ROLE_TRAINER, index_); }

void TrainerRecord::Cap(NameCap& names, Logged& logged) {
  if (!names.Apply(logged)) Warn(names.Warning());
}

}  // namespace paceline
