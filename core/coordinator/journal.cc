#include "core/coordinator/journal.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "core/coordinator/revisions.h"
#include "core/runtime/meter.h"
#include "core/spec/json.h"
#include "core/telemetry/chrome_trace.h"
#include "core/telemetry/events.h"
#include "proto/status.pb.h"

namespace paceline {
namespace {

// The ledger trails the job, and the plan has yet to reach everyone.
constexpr double kProfileNoticeSeconds = 0.5;
constexpr uint64_t kProfileNoticeSteps = 2;
constexpr int kMaxRequestedProfiles = 16;
constexpr size_t kMaxWarnings = 32;

}  // namespace

void Journal::Open() {
  const Step step = job_.progress.step();
  job_.env.meter().OnStep(step);
  skip_watch_ = SkipWatch(step);
  JobDirectory& directory = job_.directory;
  if (directory.under_review()) return;
  event_log_ = std::make_unique<EventLog>(job_.env, directory.files(), directory.root(),
                                          directory.state().incarnation(), step);
  Revise(job_.checkpoint_step(), directory.spec_changes());
}

void Journal::Flush() {
  for (pb::Event& event : job_.members.TakeEvents()) {
    if (!closed_) Note(std::move(event));
  }
  if (!event_log_) return;
  if (!closed_) {
    AnnounceBadSteps(job_.env.Now());
    for (pb::Event& event : stragglers_.Review(job_.members, job_.env.Now())) {
      job_.env.Log(event.has_cause() ? Severity::kWarning : Severity::kInfo, event.text());
      Note(std::move(event));
    }
  }
  event_log_->Flush();
}

bool Journal::OnRecord(const pb::StepRecord& record) {
  const std::optional<double> began = job_.progress.last_time();
  if (!job_.progress.Add(record, job_.env.Now())) return false;
  job_.env.meter().OnStep(job_.progress.step());
  if (!event_log_) return true;
  event_log_->Add(record);
  if (job_.env.meter().tracer().Wants(job_.progress.step())) TraceStep(record, began);
  return true;
}

void Journal::OnTrace(LinkId link, const pb::Trace& subject, const Slice& text) {
  const Member* sender = job_.members.At(link);
  const bool never_taken = closed_ && subject.step() > job_.progress.step();
  if (sender == nullptr || never_taken || !event_log_) return;
  event_log_->StoreTrace(sender->report.host(), subject, text.text());
  pb::Message receipt = job_.fence().Stamp();
  *receipt.mutable_trace() = subject;
  job_.env.Send(link, receipt);
}

void Journal::GoBackTo(Step step, std::string_view why) {
  const Step from = job_.progress.step();
  job_.progress.MoveTo(step);
  job_.env.meter().OnStep(step);
  skip_watch_ = SkipWatch(step);
  if (event_log_) event_log_->GoBackTo(step);
  if (from <= step) return;
  AddRollback(step, job_.directory.AmendHistory());
  Announce(pb::Event::KIND_ROLLED_BACK, fmt::format("rolled back from step {} to step {}{}",
                                                    uint64_t{from}, uint64_t{step}, why));
}

pb::ProfileSpec::Range Journal::RequestProfile(uint32_t steps) {
  const auto ahead =
      static_cast<uint64_t>(job_.progress.steps_per_second() * kProfileNoticeSeconds);
  pb::ProfileSpec::Range range;
  range.set_from(static_cast<int64_t>(job_.progress.step() + kProfileNoticeSteps + ahead));
  range.set_to(range.from() + steps - 1);
  auto& profiles = *job_.Amend().mutable_profiles();
  if (profiles.size() == kMaxRequestedProfiles) profiles.erase(profiles.begin());
  *profiles.Add() = range;
  job_.env.meter().tracer().Follow(job_.plan());
  return range;
}

void Journal::Revise(Step step, const std::vector<std::string>& changes) {
  if (changes.empty()) return;
  Announce(pb::Event::KIND_REVISED, AddRevision(step, changes, job_.directory.AmendHistory()));
}

void Journal::AnnounceBadSteps(Time now) {
  if (!event_log_) return;
  for (const std::string& text : skip_watch_.TakeNews(job_.directory.ledger()->bad_steps(), now)) {
    Announce(pb::Event::KIND_SKIPPED, text);
  }
}

void Journal::Announce(pb::Event::Kind kind, const std::string& text) {
  job_.env.Log(Severity::kWarning, text);
  Note(MakeEvent(kind, text));
}

void Journal::TraceStep(const pb::StepRecord& record, std::optional<double> began) {
  double longest = 0;
  for (const pb::Contribution& contribution : record.contributions()) {
    longest = std::max(longest, contribution.seconds());
  }
  const int64_t end = std::llround(record.time() * 1e6);
  const int64_t begin = std::llround(began.value_or(record.time() - longest) * 1e6);
  pb::Trace subject;
  subject.set_step(record.step());
  ChromeTrace trace(job_.plan().name(), host_, subject);
  trace.AddThread("commits");
  trace.AddSpan("step", std::min(begin, end), end, R"(,"ledger":)" + ToJson(record));
  event_log_->StoreTrace(host_, subject, std::move(trace).Finish());
}

void Journal::Note(pb::Event event, std::optional<Step> step) {
  if (event_log_) event_log_->Add(std::move(event), step.value_or(job_.progress.step()));
}

void Journal::NoteResults(const Logged& results) {
  event_log_->AddResults(results, job_.checkpoint_step());
}

void Journal::NoteWarnings(const pb::Report& report) {
  for (const std::string& warning : report.warnings()) {
    if (warnings_.size() < kMaxWarnings) warnings_.insert(warning);
  }
}

absl::Status Journal::JudgeSteps() {
  const Ledger& ledger = *job_.directory.ledger();
  return skip_watch_.Judge(ledger.bad_steps(), ledger.written(), job_.plan(),
                           LastRevised(job_.directory.state().history()));
}

void Journal::Describe(pb::Status& status) const {
  if (event_log_)
    status.mutable_news()->Assign(event_log_->news().begin(), event_log_->news().end());
  for (const std::string& warning : warnings_) status.add_warnings(warning);
  const std::string& capped = job_.progress.warning();
  if (!capped.empty() && !warnings_.contains(capped)) status.add_warnings(capped);
  if (!last_refusal_.empty()) status.add_warnings(last_refusal_);
  if (closed_) return;
  for (const auto& [name, straggler] : stragglers_.named()) *status.add_stragglers() = straggler;
}

void Journal::Measure(pb::Readings::Job& readings) const {
  if (event_log_) event_log_->DescribeRestarts(readings);
}

}  // namespace paceline
