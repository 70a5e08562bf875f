// Keeps a process's spans in the steps that the plan wants traced, and its trainers' own events,
// until each of those steps is over.
#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "core/runtime/phase.h"

namespace paceline {

namespace pb {
class Plan;
}

class Tracer {
 public:
  static constexpr size_t kMaxEventBytes = 128 << 20;

  struct Lane {
    std::vector<Span> spans;
    std::string events;  // Each ends with a comma.
  };
  struct Recording {
    Step step{};
    std::map<size_t, Lane> lanes;
  };

  void Follow(const pb::Plan& plan);
  [[nodiscard]] bool Wants(Step step) const;

  void Add(size_t lane, const Span& span);
  // Returns false if the lane's events of that step would pass the limit.
  bool AddEvents(size_t lane, Step step, std::string_view events);

  // The earliest recording, if it is of a step before `end`. Nothing is added to that afterwards.
  std::optional<Recording> Take(Step end);
  void GoBackTo(Step step);

  // Empty until there is a plan.
  [[nodiscard]] const std::string& job() const { return job_; }

 private:
  std::string job_;
  std::set<uint64_t> steps_;
  std::vector<Range> ranges_;
  Step taken_{};
  std::map<Step, Recording> recordings_;
};

}  // namespace paceline
