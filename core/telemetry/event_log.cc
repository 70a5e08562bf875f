#include "core/telemetry/event_log.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <vector>

#include "absl/strings/ascii.h"
#include "core/base/status_macros.h"
#include "core/checkpoint/file_names.h"
#include "core/checkpoint/job_directory.h"
#include "core/checkpoint/ledger_reader.h"
#include "core/runtime/identity.h"
#include "core/runtime/meter.h"
#include "core/spec/json.h"
#include "core/telemetry/events.h"
#include "core/telemetry/tensorboard.h"

namespace paceline {
namespace {

constexpr size_t kMaxHostBytes = 128;
constexpr std::string_view kTracePrefix = "step-";
constexpr size_t kMaxNews = 16;

// Whoever replaces a worker or a server says so itself.
bool IsNews(const pb::Event& event) {
  return event.kind() == pb::Event::KIND_ROLLED_BACK || event.kind() == pb::Event::KIND_SKIPPED ||
         event.kind() == pb::Event::KIND_REVISED || event.kind() == pb::Event::KIND_MISMATCH ||
         event.kind() == pb::Event::KIND_QUARANTINED ||
         (event.kind() == pb::Event::KIND_RESTARTED &&
          event.process().starts_with(RoleName(pb::ROLE_TRAINER)));
}

// A peer's word for its host must stay one folder's name.
std::string FolderFor(std::string_view host) {
  std::string name(host.substr(0, kMaxHostBytes));
  const auto is_odd = [](char c) { return !absl::ascii_isalnum(c) && c != '-' && c != '.'; };
  std::ranges::replace_if(name, is_odd, '_');
  return name.empty() || name.front() == '.' ? "_" + name : name;
}

std::vector<std::string> PathsIn(FileSystem& files, const std::string& directory) {
  std::vector<std::string> paths = files.List(directory).value_or(std::vector<std::string>());
  for (std::string& path : paths) path = fmt::format("{}/{}", directory, path);
  return paths;
}

absl::Status WriteWhole(FileSystem& files, const std::string& path, std::string_view text) {
  const std::string partial = path + ".partial";
  ASSIGN_OR_RETURN(const auto file, files.Open(partial, FileSystem::Mode::kReplace));
  absl::Status written = file->Append(AsBytes(text));
  if (written.ok()) return files.Rename(partial, path);
  files.Remove(partial).IgnoreError();
  return written;
}

}  // namespace

EventLog::EventLog(Environment& env, FileSystem& files, std::string root, uint64_t incarnation,
                   Step step)
    : env_(env), files_(files), root_(std::move(root)) {
  // An alert on an increase needs the zero before it.
  for (const char* cause : {"error", "stuck", "killed", "exited"}) restarts_[{"trainer", cause}];
  for (const char* cause : {"died", "silent", "terminated"}) {
    restarts_[{"worker", cause}];
    restarts_[{"ps", cause}];
  }
  restarts_[{"coordinator", "replaced"}];

  const auto open = [&](const std::string& path) {
    return files_.Open(path, FileSystem::Mode::kAppend).value_or(nullptr);
  };
  events_.file = open(EventsPath(root_));
  const std::string self = ProcessName(pb::ROLE_COORDINATOR, 0);
  Add(ReadEvents() ? MakeEvent(pb::Event::KIND_STARTED, "the job has been started", self)
                   : MakeEvent(pb::Event::KIND_RESTARTED, "another coordinator has taken over",
                               self, "replaced"),
      step);

  // TensorBoard reads a run's files in the order of their names.
  const std::string folder = root_ + "/" + kTensorBoardName;
  if (!env.meter().enabled() || !files_.MakeDirectory(folder).ok()) return;
  const double now = env.UnixSeconds();
  scalars_.file = open(
      fmt::format("{}/events.out.tfevents.{:010.0f}.paceline.{:06}", folder, now, incarnation));
  scalars_.pending = tensorboard::Header(now) + tensorboard::Restart(now, Next(step));
}

void EventLog::Add(pb::Event event, Step step) {
  event.set_time(env_.UnixSeconds());
  event.set_step(step);
  Count(event);
  events_.pending += ToJson(event) + "\n";
  if (!IsNews(event)) return;
  if (news_.size() == kMaxNews) news_.pop_front();
  news_.push_back(std::move(event));
}

void EventLog::Add(const pb::StepRecord& record) {
  if (scalars_.file) scalars_.pending += tensorboard::Scalars(record);
}

void EventLog::AddResults(const Logged& results, Step step) {
  scalars_.pending += tensorboard::Results(env_.UnixSeconds(), step, results);
}

void EventLog::GoBackTo(Step step) {
  scalars_.pending += tensorboard::Restart(env_.UnixSeconds(), Next(step));
  RemoveTracesAfter(step);
}

void EventLog::Flush() {
  events_.Flush();
  scalars_.Flush();
}

void EventLog::StoreTrace(std::string_view host, const pb::Trace& subject, std::string_view text) {
  std::string folder = ProfilesPath(root_);
  absl::Status stored = files_.MakeDirectory(folder);
  for (const std::string& name : {FolderFor(host), ProcessName(subject.role(), subject.index())}) {
    folder += "/" + name;
    stored.Update(files_.MakeDirectory(folder));
  }
  const std::string path = fmt::format("{}/{}{}.json", folder, kTracePrefix, subject.step());
  if (stored.ok()) stored = WriteWhole(files_, path, text);
  if (!stored.ok()) env_.Log(Severity::kWarning, "lost a trace: " + std::string(stored.message()));
}

void EventLog::DescribeRestarts(pb::Readings::Job& readings) const {
  for (const auto& [kind, count] : restarts_) {
    pb::Readings::Restarts& restarts = *readings.add_restarts();
    restarts.set_component(kind.first);
    restarts.set_cause(kind.second);
    restarts.set_count(count);
  }
}

void EventLog::Log::Flush() {
  const std::string text = std::exchange(pending, {});
  if (!file || text.empty()) return;
  const uint64_t whole = file->size();
  if (!file->Append(AsBytes(text)).ok()) file->Truncate(whole).IgnoreError();
}

bool EventLog::ReadEvents() {
  if (!events_.file) return true;
  bool ended = true;
  LineReader lines(*events_.file);
  while (const std::optional<std::string_view> line = lines.Next().value_or(std::nullopt)) {
    const absl::StatusOr<pb::Event> event = ParseEvent(*line);
    if (!event.ok()) continue;
    Count(*event);
    ended = event->kind() == pb::Event::KIND_ENDED;
  }
  if (lines.offset() < events_.file->size()) events_.file->Truncate(lines.offset()).IgnoreError();
  return ended;
}

void EventLog::Count(const pb::Event& event) {
  if (event.kind() != pb::Event::KIND_RESTARTED) return;
  const std::string component = event.process().substr(0, event.process().rfind('-'));
  const auto count = restarts_.find({component, event.cause()});
  if (count != restarts_.end()) ++count->second;
}

// The steps will be taken again, but perhaps not by the same processes on the same hosts.
void EventLog::RemoveTracesAfter(Step step) {
  for (const std::string& host : PathsIn(files_, ProfilesPath(root_))) {
    for (const std::string& process : PathsIn(files_, host)) {
      for (const std::string& path : PathsIn(files_, process)) {
        const std::string_view name = std::string_view(path).substr(process.size() + 1);
        if (!name.starts_with(kTracePrefix)) continue;
        uint64_t of = 0;
        std::from_chars(name.begin() + kTracePrefix.size(), name.end(), of);
        if (of > step) files_.Remove(path).IgnoreError();
      }
    }
  }
}

}  // namespace paceline
