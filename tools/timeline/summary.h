// Where the time of the traced steps went. Times are in microseconds.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tools/timeline/trace.h"

namespace paceline::timeline {

inline constexpr std::array<std::string_view, 6> kPhases = {"data", "compute", "push",
                                                            "wait", "apply",   "pull"};

struct Summary {
  struct Phases {
    Process process;
    uint64_t steps = 0;
    // In the mean over those steps and, for a worker, over its trainers.
    std::array<double, kPhases.size()> times{};
  };

  struct Step {
    uint64_t number = 0;
    std::optional<double> duration;  // From the commit before it to its own.
    // Whose micro-batch the step awaited longest, and for how long after all other trainers'.
    std::optional<Process> last;
    std::optional<double> margin;
    std::vector<Process> overtaken;  // A later copy of their micro-batch counted.
  };

  struct Operator {
    std::string name;
    std::string category;
    uint64_t calls = 0;
    double self = 0;  // Without the spans inside it.
    double total = 0;
  };

  std::string output;
  uint64_t traces = 0;
  std::vector<std::string> damaged;
  std::vector<Step> steps;
  std::vector<Phases> processes;
  std::vector<Operator> operators;  // By falling self time.
};

// For a terminal, with the longer lists cut short.
std::string ToText(const Summary& summary);
std::string ToJson(const Summary& summary);

class Summarizer {
 public:
  // The traces of one step must come together.
  void Add(const TraceFile& file, std::span<const Event> events);
  Summary Finish();

 private:
  // A trainer's work on a micro-batch.
  struct Attempt {
    Process trainer;
    double begin = 0;
    double end = 0;
  };

  void AddPhases(const Process& process, std::span<const Event> events);
  void AddOperators(std::span<const Event> events);
  void EndStep();

  Summary summary_;
  std::map<Process, Summary::Phases> phases_;
  std::map<std::pair<std::string, std::string>, Summary::Operator> operators_;

  // Of the last step, by micro-batch and then by trainer.
  std::map<uint64_t, uint64_t> awaited_;
  std::map<uint64_t, std::map<uint64_t, Attempt>> attempts_;
};

}  // namespace paceline::timeline
