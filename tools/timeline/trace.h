// Finds and reads the Chrome traces that a job has left:
// profile/<host>/<role>-<index>/step-<n>.json. Nothing in a file is trusted.
#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/checkpoint/file_system.h"
#include "proto/protocol.pb.h"

namespace paceline::timeline {

struct Process {
  pb::Role role = pb::ROLE_COORDINATOR;  // Roles are numbered in the order of a timeline's rows.
  uint32_t index = 0;
  std::string host;

  [[nodiscard]] std::string name() const;  // Such as "ps-0".
  auto operator<=>(const Process&) const = default;
};

struct TraceFile {
  uint64_t step = 0;
  Process process;
  std::string path;

  auto operator<=>(const TraceFile&) const = default;
};

// In ascending order. Whatever else the job's directory holds is passed over.
absl::StatusOr<std::vector<TraceFile>> FindTraces(FileSystem& files, const std::string& root);

struct Event {
  std::string type;  // Its `ph`.
  std::string name;
  std::string category;
  uint64_t thread = 0;
  // Of a span, in microseconds.
  double begin = 0;
  double duration = 0;
  std::optional<uint64_t> micro_batch;
  // Of a coordinator's step: the trainer whose result counted, by micro-batch. It is empty if
  // pushes count as they come.
  std::map<uint64_t, uint64_t> awaited;
  // All its members but `pid`, `tid` and a span's times, as JSON without the braces.
  std::string members;

  [[nodiscard]] bool is_span() const { return type == "X"; }
  // Whether Paceline measured it, and not a trainer. Those of one thread lie side by side.
  [[nodiscard]] bool is_own_span() const { return is_span() && category == "paceline"; }
  [[nodiscard]] double end() const { return begin + duration; }
};

// Fails, naming the file, unless it is a whole trace of the step that its name says.
absl::StatusOr<std::vector<Event>> ReadTrace(FileSystem& files, const TraceFile& file);

}  // namespace paceline::timeline
