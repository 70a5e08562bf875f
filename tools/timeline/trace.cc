#include "tools/timeline/trace.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <utility>

#include "core/base/status_macros.h"
#include "core/checkpoint/job_directory.h"
#include "core/runtime/identity.h"
#include "core/spec/text.h"

namespace paceline::timeline {
namespace {

using Json = nlohmann::json;

// Twice what a trainer may add to a step.
constexpr size_t kMaxTraceBytes = 256 << 20;
// Writing JSON recurses.
constexpr int kMaxDepth = 64;
// Microseconds whose nanoseconds fit in 64 bits, as viewers need.
constexpr double kMaxTime = 9e15;

template <typename Number>
std::optional<Number> NumberBetween(const std::string& prefix, std::string_view text,
                                    std::string_view suffix) {
  if (!text.starts_with(prefix) || !text.ends_with(suffix)) return std::nullopt;
  const char* end = text.end() - suffix.size();
  Number number = 0;
  const auto read = std::from_chars(text.begin() + prefix.size(), end, number);
  return read.ec == std::errc() && read.ptr == end ? std::optional(number) : std::nullopt;
}

std::optional<Process> ProcessNamed(std::string_view name, const std::string& host) {
  for (const auto role : {pb::ROLE_COORDINATOR, pb::ROLE_PS, pb::ROLE_WORKER, pb::ROLE_TRAINER}) {
    const auto index = NumberBetween<uint32_t>(std::string(RoleName(role)) + "-", name, "");
    if (index) return Process{role, *index, host};
  }
  return std::nullopt;
}

// None if it is missing, or is no directory.
absl::StatusOr<std::vector<std::string>> NamesIn(FileSystem& files, const std::string& path) {
  absl::StatusOr<std::vector<std::string>> names = files.List(path);
  return absl::IsNotFound(names.status()) ? std::vector<std::string>() : names;
}

void Expect(bool condition, const char* otherwise) {
  if (!condition) throw std::invalid_argument(otherwise);
}

double TimeOf(const Json& event, const char* name) {
  const auto time = event.find(name);
  Expect(time != event.end() && time->is_number() && *time >= 0 && *time <= kMaxTime,
         "a span has no proper ts or dur");
  return time->get<double>();
}

std::map<uint64_t, uint64_t> AwaitedIn(const Json& ledger_line) {
  std::map<uint64_t, uint64_t> awaited;
  for (const Json& piece : ledger_line.value("contributions", Json::array())) {
    if (piece.contains("batch")) continue;
    awaited[piece.at("microBatch").get<uint64_t>()] = piece.at("trainer").get<uint64_t>();
  }
  return awaited;
}

Event TakeEvent(Json& json) {
  Expect(json.contains("ph"), "an event has no ph");
  Event event{.type = json["ph"].get<std::string>(),
              .name = json.value("name", ""),
              .category = json.value("cat", "")};
  if (const auto thread = json.find("tid"); thread != json.end()) {
    Expect(thread->is_number_unsigned(), "a tid is not a whole number");
    event.thread = thread->get<uint64_t>();
  }
  if (event.is_span()) {
    event.begin = TimeOf(json, "ts");
    event.duration = TimeOf(json, "dur");
    json.erase("ts");
    json.erase("dur");
  }
  if (const auto args = json.find("args"); args != json.end()) {
    const auto number = args->find("microBatch");
    if (number != args->end() && number->is_number_unsigned()) {
      event.micro_batch = number->get<uint64_t>();
    }
    if (event.is_own_span() && args->contains("ledger")) {
      event.awaited = AwaitedIn(args->at("ledger"));
    }
  }
  json.erase("pid");
  json.erase("tid");
  const std::string text = json.dump();
  event.members = text.substr(1, text.size() - 2);
  return event;
}

// Takes each event as it is parsed, since a whole trace as a tree is ten times its text.
std::vector<Event> ParseTrace(const std::string& text, uint64_t step) {
  std::vector<Event> events;
  bool in_events = false;
  const Json rest = Json::parse(text, [&](int depth, Json::parse_event_t what, Json& parsed) {
    Expect(depth <= kMaxDepth, "it is nested too deeply");
    if (depth == 1 && what == Json::parse_event_t::key) in_events = parsed == "traceEvents";
    if (!in_events || depth != 2 || what == Json::parse_event_t::object_start) return true;
    Expect(what == Json::parse_event_t::object_end, "traceEvents is not a list of objects");
    events.push_back(TakeEvent(parsed));
    return false;
  });
  Expect(rest.contains("traceEvents") && rest["traceEvents"].is_array(), "it has no traceEvents");
  const Json said = rest.value(Json::json_pointer("/paceline/step"), Json(step));
  if (said != step) throw std::invalid_argument("it is of step " + said.dump());
  return events;
}

}  // namespace

std::string Process::name() const { return ProcessName(role, index); }

absl::StatusOr<std::vector<TraceFile>> FindTraces(FileSystem& files, const std::string& root) {
  std::vector<TraceFile> traces;
  ASSIGN_OR_RETURN(const auto hosts, NamesIn(files, ProfilesPath(root)));
  for (const std::string& host : hosts) {
    const std::string of_host = fmt::format("{}/{}", ProfilesPath(root), host);
    ASSIGN_OR_RETURN(const auto folders, NamesIn(files, of_host));
    for (const std::string& folder : folders) {
      const std::optional<Process> process = ProcessNamed(folder, host);
      if (!process) continue;
      const std::string of_process = fmt::format("{}/{}", of_host, folder);
      ASSIGN_OR_RETURN(const auto names, NamesIn(files, of_process));
      for (const std::string& name : names) {
        if (const auto step = NumberBetween<uint64_t>("step-", name, ".json")) {
          traces.push_back({*step, *process, fmt::format("{}/{}", of_process, name)});
        }
      }
    }
  }
  std::ranges::sort(traces);
  return traces;
}

absl::StatusOr<std::vector<Event>> ReadTrace(FileSystem& files, const TraceFile& file) {
  ASSIGN_OR_RETURN(const std::string text, ReadFile(files, file.path, kMaxTraceBytes));
  std::string why;
  try {
    return ParseTrace(text, file.step);
  } catch (const Json::parse_error& error) {
    why = error.byte > text.size() ? "it is cut short"
                                   : fmt::format("it is not JSON at byte {}", error.byte);
  } catch (const Json::exception&) {
    why = "a value has the wrong type, or is out of range";
  } catch (const std::invalid_argument& error) {
    why = spec::Excerpt(error.what());
  }
  return absl::DataLossError(fmt::format("{} is damaged: {}", file.path, why));
}

}  // namespace paceline::timeline
