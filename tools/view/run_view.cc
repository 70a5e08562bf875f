#include "tools/view/run_view.h"

#include <fmt/core.h>

#include <functional>
#include <utility>

#include "core/base/status_macros.h"
#include "core/checkpoint/job_directory.h"
#include "core/checkpoint/ledger_reader.h"

namespace paceline {
namespace {

constexpr double kLatestUnixSeconds = 1e11;

absl::Status CheckTime(double time) {
  if (time >= 0 && time < kLatestUnixSeconds) return absl::OkStatus();
  return absl::DataLossError("its `time` is not a time");
}

}  // namespace

RunView::RunView(FileSystem& files, const std::string& root)
    : files_(files), ledger_{.path = LedgerPath(root)}, events_{.path = EventsPath(root)} {}

bool RunView::Advance() {
  const bool more_steps = AdvanceLedger();
  return AdvanceEvents() || more_steps;
}

std::vector<std::string> RunView::Damage() const {
  std::vector<std::string> sentences;
  for (const Source* source : {&ledger_, &events_}) {
    std::string damage = source->opened.ok() ? source->tail.Damage(source->path)
                                             : std::string(source->opened.message());
    if (!damage.empty()) sentences.push_back(std::move(damage));
  }
  return sentences;
}

std::unique_ptr<File> RunView::Open(Source& source) {
  absl::StatusOr<std::unique_ptr<File>> file = files_.Open(source.path, FileSystem::Mode::kRead);
  source.opened = absl::IsNotFound(file.status()) ? absl::OkStatus() : file.status();
  return file.ok() ? *std::move(file) : nullptr;
}

bool RunView::AdvanceLedger() {
  share_read_ = 1;
  const std::unique_ptr<File> file = Open(ledger_);
  if (!file) return false;
  Tail& tail = ledger_.tail;
  if (!tail.mark().StandsIn(*file)) tail.Rewind(history_.RewindTo(*file));
  if (!tail.Advance(*file, std::bind_front(&RunView::TakeStep, this))) return false;
  share_read_ = static_cast<double>(tail.mark().end) / static_cast<double>(file->size() + 1);
  return true;
}

bool RunView::AdvanceEvents() {
  const std::unique_ptr<File> file = Open(events_);
  if (!file) return false;
  if (!events_.tail.mark().StandsIn(*file)) {
    events_.tail = {};
    recent_ = {};
  }
  return events_.tail.Advance(*file, std::bind_front(&RunView::TakeEvent, this));
}

absl::Status RunView::TakeStep(std::string_view line) {
  ASSIGN_OR_RETURN(const pb::StepRecord record, ParseStepRecord(line));
  RETURN_IF_ERROR(CheckTime(record.time()));
  LineMark mark = ledger_.tail.mark();
  const uint64_t previous = history_.last_step();
  // Lines that could not be read explain a gap, and have been counted.
  const uint64_t lines_since =
      mark.lines - (history_.buckets().empty() ? 0 : history_.buckets().back().mark.lines);
  const bool follows = record.step() > previous && record.step() - previous <= lines_since;
  if (!follows) ++mark.damaged;
  history_.Add(record, mark);
  if (follows) return absl::OkStatus();
  return absl::DataLossError(fmt::format("step {} follows step {}", record.step(), previous));
}

absl::Status RunView::TakeEvent(std::string_view line) {
  ASSIGN_OR_RETURN(pb::Event event, ParseEvent(line));
  RETURN_IF_ERROR(CheckTime(event.time()));
  recent_.Add(std::move(event));
  return absl::OkStatus();
}

}  // namespace paceline
