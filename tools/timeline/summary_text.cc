// A summary for people, and for programs.
#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <nlohmann/json.hpp>

#include "core/runtime/identity.h"
#include "core/spec/text.h"
#include "tools/timeline/summary.h"

namespace paceline::timeline {
namespace {

constexpr size_t kStepRows = 10;
constexpr size_t kRowsOfARole = 8;
constexpr size_t kOperatorRows = 15;
constexpr size_t kWaitPhase = std::ranges::find(kPhases, "wait") - kPhases.begin();

std::string Milliseconds(std::optional<double> time) {
  return time ? fmt::format("{:.2f}", *time / 1e3) : "-";
}

std::string Counting(size_t count, std::string_view one, std::string_view many) {
  return fmt::format("{} {}", count, count == 1 ? one : many);
}

// Keeps the `most` rows that `weight` puts highest, and says how many it dropped.
template <typename Row, typename Weight>
std::string KeepHeaviest(std::vector<Row>& rows, size_t most, Weight weight,
                         std::string_view rest) {
  if (rows.size() <= most) return "";
  std::ranges::sort(rows, std::greater(), weight);
  std::string note = fmt::format("and {} {}\n", rows.size() - most, rest);
  rows.resize(most);
  return note;
}

std::string StepTable(std::vector<Summary::Step> steps) {
  constexpr std::string_view kRow = "{:>8}  {:>9}  {:<14}  {:>9}{}\n";
  std::string text = fmt::format(kRow, "STEP", "MS", "FINISHED LAST", "BY MS", "");
  const std::string rest = KeepHeaviest(steps, kStepRows, &Summary::Step::duration, "quicker");
  for (const Summary::Step& step : steps) {
    std::string overtaken;
    for (const Process& trainer : step.overtaken) {
      overtaken += (overtaken.empty() ? "  overtaken: " : ", ") + trainer.name();
    }
    text += fmt::format(kRow, step.number, Milliseconds(step.duration),
                        step.last ? step.last->name() : "-", Milliseconds(step.margin), overtaken);
  }
  return text + rest;
}

// The trainer that cost the others the most time.
std::string Culprit(const std::vector<Summary::Step>& steps) {
  std::map<Process, std::pair<double, size_t>> delays;  // With the number of steps.
  for (const Summary::Step& step : steps) {
    if (!step.last || !step.margin) continue;
    delays[*step.last].first += *step.margin;
    ++delays[*step.last].second;
  }
  if (delays.empty()) return "";
  const auto& [trainer, delay] =
      *std::ranges::max_element(delays, {}, [](const auto& each) { return each.second; });
  return fmt::format("{} on {} held up {} of {}, by {} ms in all.\n", trainer.name(),
                     spec::Excerpt(trainer.host), delay.second,
                     Counting(steps.size(), "step", "steps"), Milliseconds(delay.first));
}

std::string PhaseTable(const std::vector<Summary::Phases>& processes) {
  if (processes.empty()) return "";
  constexpr std::string_view kRow = "{:<14}{:>9}  {}\n";
  std::string text = "\n" + fmt::format(kRow, "MS A STEP", fmt::join(kPhases, ""), "host");
  for (const pb::Role role : {pb::ROLE_PS, pb::ROLE_WORKER, pb::ROLE_TRAINER}) {
    std::vector<Summary::Phases> rows;
    std::ranges::copy_if(processes, std::back_inserter(rows),
                         [&](const Summary::Phases& each) { return each.process.role == role; });
    const std::string rest = KeepHeaviest(
        rows, kRowsOfARole, [](const Summary::Phases& row) { return -row.times[kWaitPhase]; },
        "that waited longer");
    for (const Summary::Phases& row : rows) {
      std::array<std::string, kPhases.size()> cells;
      std::ranges::transform(row.times, cells.begin(), [](double time) {
        return Milliseconds(time > 0 ? std::optional(time) : std::nullopt);
      });
      text += fmt::format(kRow, row.process.name(), fmt::join(cells, ""),
                          spec::Excerpt(row.process.host));
    }
    text += rest;
  }
  return text;
}

std::string OperatorTable(const std::vector<Summary::Operator>& operators) {
  if (operators.empty()) return "";
  constexpr std::string_view kRow = "{:>9}  {:>6}  {:>9}  {:>8}  {}\n";
  std::string text = "\n" + fmt::format(kRow, "SELF MS", "SHARE", "TOTAL MS", "CALLS", "OPERATOR");
  double all = 0;
  for (const Summary::Operator& entry : operators) all += entry.self;
  for (const auto& entry : std::span(operators).first(std::min(operators.size(), kOperatorRows))) {
    text += fmt::format(kRow, Milliseconds(entry.self),
                        fmt::format("{:.1f}%", 100 * entry.self / std::max(all, 1.0)),
                        Milliseconds(entry.total), entry.calls, spec::Excerpt(entry.name));
  }
  return text;
}

}  // namespace

std::string ToText(const Summary& summary) {
  return StepTable(summary.steps) + Culprit(summary.steps) + PhaseTable(summary.processes) +
         OperatorTable(summary.operators) +
         fmt::format("\nMerged {} of {} into {}, which ui.perfetto.dev opens.\n",
                     Counting(summary.traces, "trace", "traces"),
                     Counting(summary.steps.size(), "step", "steps"), summary.output);
}

std::string ToJson(const Summary& summary) {
  using Object = nlohmann::ordered_json;
  const auto seconds = [](std::optional<double> time) {
    return time ? Object(*time / 1e6) : Object();
  };
  Object all = {{"output", summary.output},     {"traces", summary.traces},
                {"damaged", summary.damaged},   {"steps", Object::array()},
                {"processes", Object::array()}, {"operators", Object::array()}};
  for (const Summary::Step& step : summary.steps) {
    std::vector<std::string> overtaken(step.overtaken.size());
    std::ranges::transform(step.overtaken, overtaken.begin(), &Process::name);
    all["steps"].push_back({{"step", step.number},
                            {"seconds", seconds(step.duration)},
                            {"last", step.last ? Object(step.last->name()) : Object()},
                            {"lastBySeconds", seconds(step.margin)},
                            {"overtaken", overtaken}});
  }
  for (const auto& [process, steps, times] : summary.processes) {
    Object phases;
    for (size_t i = 0; i < times.size(); ++i) phases[std::string(kPhases[i])] = seconds(times[i]);
    all["processes"].push_back({{"role", RoleName(process.role)},
                                {"index", process.index},
                                {"host", process.host},
                                {"steps", steps},
                                {"secondsPerStep", phases}});
  }
  for (const Summary::Operator& entry : summary.operators) {
    all["operators"].push_back({{"name", entry.name},
                                {"category", entry.category},
                                {"calls", entry.calls},
                                {"selfSeconds", seconds(entry.self)},
                                {"totalSeconds", seconds(entry.total)}});
  }
  return all.dump(2, ' ', false, Object::error_handler_t::replace);
}

}  // namespace paceline::timeline
