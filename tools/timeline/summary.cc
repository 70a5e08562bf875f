#include "tools/timeline/summary.h"

#include <algorithm>
#include <functional>
#include <set>
#include <tuple>

namespace paceline::timeline {
namespace {

bool IsOperator(const Event& event) {
  return event.category == "operator" || event.category == "kernel";
}

}  // namespace

void Summarizer::Add(const TraceFile& file, std::span<const Event> events) {
  if (summary_.steps.empty() || summary_.steps.back().number != file.step) {
    EndStep();
    summary_.steps.push_back({file.step});
  }
  ++summary_.traces;
  const pb::Role role = file.process.role;
  if (role != pb::ROLE_COORDINATOR) AddPhases(file.process, events);
  if (role == pb::ROLE_TRAINER) AddOperators(events);
  for (const Event& event : events) {
    if (!event.is_own_span()) continue;
    if (role == pb::ROLE_COORDINATOR && event.name == "step") {
      summary_.steps.back().duration = event.duration;
      awaited_ = event.awaited;
    } else if (role == pb::ROLE_TRAINER && event.name == "compute" && event.micro_batch) {
      const Attempt first{file.process, event.begin};
      auto& attempts = attempts_[*event.micro_batch];
      attempts.try_emplace(file.process.index, first).first->second.end = event.end();
    }
  }
}

Summary Summarizer::Finish() {
  EndStep();
  for (auto& [process, phases] : phases_) {
    for (double& time : phases.times) time /= static_cast<double>(phases.steps);
    summary_.processes.push_back(std::move(phases));
  }
  for (auto& [key, entry] : operators_) summary_.operators.push_back(std::move(entry));
  std::ranges::sort(summary_.operators, std::greater(), &Summary::Operator::self);
  return std::move(summary_);
}

void Summarizer::AddPhases(const Process& process, std::span<const Event> events) {
  std::array<double, kPhases.size()> times{};
  std::set<uint64_t> threads;
  for (const Event& event : events) {
    const auto* phase = std::ranges::find(kPhases, event.name);
    if (!event.is_own_span() || phase == kPhases.end()) continue;
    times[phase - kPhases.begin()] += event.duration;
    threads.insert(event.thread);
  }
  if (threads.empty()) return;
  Summary::Phases& sums = phases_.try_emplace(process, Summary::Phases{process}).first->second;
  ++sums.steps;
  for (size_t i = 0; i < times.size(); ++i) {
    sums.times[i] += times[i] / static_cast<double>(threads.size());
  }
}

void Summarizer::AddOperators(std::span<const Event> events) {
  std::vector<const Event*> spans;
  for (const Event& event : events) {
    if (event.is_span() && !event.is_own_span()) spans.push_back(&event);
  }
  std::ranges::sort(spans, {}, [](const Event* span) {
    return std::tuple(span->thread, span->begin, -span->duration, span);  // A parent comes first.
  });
  // The spans around the present one, with their entries if they are operators.
  std::vector<std::pair<const Event*, Summary::Operator*>> around;
  for (const Event* span : spans) {
    while (!around.empty() && (around.back().first->thread != span->thread ||
                               around.back().first->end() < span->end())) {
      around.pop_back();
    }
    if (!around.empty() && around.back().second != nullptr) {
      around.back().second->self -= span->duration;
    }
    Summary::Operator* entry = nullptr;
    if (IsOperator(*span)) {
      entry = &operators_
                   .try_emplace({span->name, span->category},
                                Summary::Operator{span->name, span->category})
                   .first->second;
      ++entry->calls;
      entry->self += span->duration;
      entry->total += span->duration;
    }
    around.emplace_back(span, entry);
  }
}

void Summarizer::EndStep() {
  std::map<Process, double> finishes;
  std::set<Process> overtaken;
  for (const auto& [micro_batch, trainer] : std::exchange(awaited_, {})) {
    const std::map<uint64_t, Attempt>& attempts = attempts_[micro_batch];
    if (!attempts.contains(trainer)) continue;
    const Attempt& counted = attempts.at(trainer);
    finishes[counted.trainer] = std::max(finishes[counted.trainer], counted.end);
    for (const auto& [index, attempt] : attempts) {
      if (attempt.begin < counted.begin) overtaken.insert(attempt.trainer);
    }
  }
  attempts_.clear();
  if (finishes.empty()) return;

  Summary::Step& step = summary_.steps.back();
  const auto take_last = [&] {
    return finishes.extract(
        std::ranges::max_element(finishes, {}, [](const auto& each) { return each.second; }));
  };
  const auto last = take_last();
  step.last = last.key();
  if (!finishes.empty()) step.margin = last.mapped() - take_last().mapped();
  step.overtaken.assign(overtaken.begin(), overtaken.end());
}

}  // namespace paceline::timeline
