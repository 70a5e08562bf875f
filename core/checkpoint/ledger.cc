#include "core/checkpoint/ledger.h"

#include <algorithm>
#include <charconv>
#include <optional>
#include <string>
#include <string_view>

#include "core/base/status_macros.h"
#include "core/checkpoint/ledger_reader.h"
#include "core/spec/json.h"

namespace paceline {
namespace {

// Several times the longest line, which names 4,096 micro-batches.
constexpr uint64_t kWindowBytes = 1 << 20;
constexpr std::string_view kLineStart = R"({"step":)";
constexpr std::string_view kCheck = R"("check":{)";

struct LineEnd {
  Step step{};
  uint64_t offset = 0;
};

std::optional<Step> StepOf(std::string_view line) {
  uint64_t step = 0;
  if (!line.starts_with(kLineStart) || !line.ends_with("}\n")) return std::nullopt;
  const auto parsed = std::from_chars(line.begin() + kLineStart.size(), line.end(), step);
  return parsed.ec == std::errc() ? std::optional(Step{step}) : std::nullopt;
}

// Reads backwards, so that the cost follows what is cut and not what is kept.
absl::StatusOr<LineEnd> FindLastLine(File& file, Step last) {
  for (uint64_t end = file.size(); end > 0;) {
    const uint64_t begin = end - std::min(end, kWindowBytes);
    ASSIGN_OR_RETURN(const std::string window, ReadText(file, begin, end - begin));
    std::string_view rest = window;
    while (!rest.empty()) {
      const size_t line = rest.substr(0, rest.size() - 1).rfind('\n') + 1;
      if (line == 0 && begin > 0) break;  // It may start before the window.
      const std::optional<Step> step = StepOf(rest.substr(line));
      if (step && *step <= last) return LineEnd{*step, begin + rest.size()};
      rest = rest.substr(0, line);
    }
    end = begin + (rest.size() == window.size() ? 0 : rest.size());
  }
  return LineEnd{};
}

}  // namespace

absl::StatusOr<Step> Ledger::Cut(Step floor, Step last) {
  ASSIGN_OR_RETURN(const LineEnd end, FindLastLine(*file_, last));
  RememberFrom(end.offset);
  if (end.offset != file_->size()) RETURN_IF_ERROR(file_->Truncate(end.offset));
  while (!checked_.empty() && checked_.back().first > end.step) checked_.pop_back();
  pending_.clear();
  bad_steps_.CutAfter(end.step);
  whole_bytes_ = end.offset;
  written_ = std::max(end.step, floor);
  syncing_ = std::min(syncing_, written_);
  durable_ = std::min(durable_, written_);
  RETURN_IF_ERROR(Sync());
  return end.step;
}

// A job does not depend on its old lines, so damage among them is left to `paceline verify`.
absl::Status Ledger::ReadCounts() {
  LineReader lines(*file_);
  while (true) {
    const absl::StatusOr<std::optional<std::string_view>> line = lines.Next();
    if (!line.ok()) return absl::IsDataLoss(line.status()) ? absl::OkStatus() : line.status();
    if (!*line) return absl::OkStatus();
    if (!BadSteps::MayConcern(**line) && (*line)->find(kCheck) == std::string_view::npos) continue;
    if (const auto record = ParseStepRecord(**line); record.ok()) Count(*record);
  }
}

void Ledger::Count(const pb::StepRecord& record) {
  bad_steps_.Add(record);
  if (!record.has_check()) return;
  checked_.emplace_back(Step{record.step()},
                        checked_micro_batches() + record.check().micro_batches());
}

void Ledger::RememberFrom(uint64_t offset) {
  LineReader lines(*file_, offset);
  for (uint64_t distance = 1; const auto line = lines.Next().value_or(std::nullopt); ++distance) {
    if (!ReplayWatch::Wants(distance)) continue;
    if (const auto record = ParseStepRecord(*line); record.ok()) replay_.OnUndone(*record);
  }
}

void Ledger::Add(const pb::StepRecord& record) {
  if (record.step() > written_) pending_.try_emplace(Step{record.step()}, record);
}

absl::Status Ledger::Write() {
  std::string lines;
  Step step = written_;
  auto record = pending_.begin();
  for (; record != pending_.end() && record->first == Next(step); ++record) {
    lines += ToJson(record->second) + "\n";
    step = record->first;
  }
  if (lines.empty()) return absl::OkStatus();

  if (file_->size() != whole_bytes_) RETURN_IF_ERROR(file_->Truncate(whole_bytes_));
  if (absl::Status appended = file_->Append(AsBytes(lines)); !appended.ok()) {
    file_->Truncate(whole_bytes_).IgnoreError();
    return appended;
  }
  whole_bytes_ += lines.size();
  written_ = step;
  for (; pending_.begin() != record; pending_.erase(pending_.begin())) {
    Count(pending_.begin()->second);
    replay_.OnWritten(pending_.begin()->second);
  }
  return absl::OkStatus();
}

absl::Status Ledger::Sync() {
  RETURN_IF_ERROR(file_->Sync());
  durable_ = written_;
  return absl::OkStatus();
}

}  // namespace paceline
