// What the coordinator notes down about a job beyond what it needs to run it: events, traces,
// warnings, stragglers, and the steps that went wrong.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/coordinator/job_context.h"
#include "core/coordinator/skip_watch.h"
#include "core/membership/stragglers.h"
#include "core/telemetry/event_log.h"

namespace paceline {

class Journal {
 public:
  // `host` names the coordinator's own traces.
  Journal(JobContext& job, std::string host) : job_(job), host_(std::move(host)) {}

  // The directory has been claimed. Nothing is written for a job that is under review.
  void Open();
  // After this it takes no more news of members.
  void Close() { closed_ = true; }
  // Writes what has happened since the last call.
  void Flush();

  // Returns whether that step is new.
  bool OnRecord(const pb::StepRecord& record);
  void OnTrace(LinkId link, const pb::Trace& subject, const Slice& text);
  // The ledger has been cut back to that step.
  void GoBackTo(Step step, std::string_view why = {});
  // Has that many steps traced, from the first that every process can hear of in time.
  pb::ProfileSpec::Range RequestProfile(uint32_t steps);

  void Note(pb::Event event, std::optional<Step> step = std::nullopt);
  // Records that the steps after `step` are taken with these changes, if there are any.
  void Revise(Step step, const std::vector<std::string>& changes);
  // Tells of the bad steps that it has not yet. With kNever, it waits for no more to gather.
  void AnnounceBadSteps(Time now);
  void NoteResults(const Logged& results);
  void NoteWarnings(const pb::Report& report);
  void NoteRefusal(const std::string& why) { last_refusal_ = why; }

  // Fails with Aborted if the ledger's bad steps fail the job.
  absl::Status JudgeSteps();

  void Describe(pb::Status& status) const;
  void Measure(pb::Readings::Job& readings) const;

 private:
  // Notes it, and logs it.
  void Announce(pb::Event::Kind kind, const std::string& text);
  void TraceStep(const pb::StepRecord& record, std::optional<double> began);

  JobContext& job_;
  std::string host_;
  std::unique_ptr<EventLog> event_log_;
  bool closed_ = false;
  SkipWatch skip_watch_;
  Stragglers stragglers_;
  std::set<std::string> warnings_;  // From trainers.
  std::string last_refusal_;
};

}  // namespace paceline
