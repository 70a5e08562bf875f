#include "core/coordinator/ending.h"

#include <fmt/core.h>

#include <chrono>

#include "core/telemetry/events.h"

namespace paceline {
namespace {

// Long enough for a member that lost the last coordinator to dial again and hear the news.
constexpr Duration kLinger = std::chrono::milliseconds(750);

}  // namespace

void Ending::FailAfter(Step after, const std::string& message) {
  if (message.empty() || failure_) return;
  failure_ = {message, after, job_.env.Now() + job_.members.timeouts().last_records};
}

void Ending::End(std::string state, ExitStatus status, std::string message) {
  journal_.AnnounceBadSteps(kNever);
  job_.env.Log(Severity::kWarning, fmt::format("{}: {}", state, message));
  journal_.Note(MakeEvent(pb::Event::KIND_ENDED, message, "", state));
  checkpointer_.Abandon();

  pb::Result result;
  result.set_state(std::move(state));
  result.set_step(job_.progress.step());
  result.set_message(std::move(message));
  if (job_.directory.claimed() && !job_.directory.under_review()) {
    absl::Status written = job_.directory.ledger()->Write();
    if (status != kExitInterrupted) written.Update(job_.directory.WriteResult(result));
    if (!written.ok()) job_.env.Log(Severity::kWarning, std::string(written.message()));
  }
  Conclude(std::move(result), status);
}

void Ending::Linger(bool at_once) {
  job_.members.ForEachConnected([&](const Member& member) {
    job_.members.DismissOnce(member, kExitSucceeded, "the job is over: " + result_->state());
  });
  if (job_.env.Now() >= exit_by_ || at_once) job_.env.Exit(status_);
}

void Ending::Conclude(pb::Result result, ExitStatus status) {
  result_ = std::move(result);
  status_ = status;
  exit_by_ = job_.env.Now() + kLinger;
  journal_.Close();
}

}  // namespace paceline
