#include "tools/timeline/merge.h"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <map>
#include <nlohmann/json.hpp>
#include <set>
#include <utility>

#include "core/base/status_macros.h"
#include "core/base/utf8.h"

namespace paceline::timeline {
namespace {

// In microseconds. Spans that lie further back are from before a rollback.
constexpr double kMaxClockJitter = 20'000;

// Gives processes and threads numbers that no two share, since Perfetto finds a thread by its own.
class Numbering {
 public:
  explicit Numbering(std::span<const TraceFile> traces) {
    for (const TraceFile& trace : traces) processes_[trace.process] = 0;
    for (auto& [process, pid] : processes_) pid = ++last_;
  }

  // The trace's events, each after a comma.
  std::string Rewrite(const Process& process, std::span<const Event> events) {
    std::string text;
    const uint64_t pid = processes_.at(process);
    const auto add = [&](uint64_t tid, std::string_view members) {
      fmt::format_to(std::back_inserter(text), ",\n{{\"pid\":{},\"tid\":{},{}}}", pid, tid,
                     members);
    };
    if (named_.insert(pid).second) {
      const nlohmann::json name = ValidUtf8(process.name() + " on " + process.host);
      add(pid, fmt::format(R"("ph":"M","name":"process_name","args":{{"name":{}}})", name.dump()));
      add(pid,
          fmt::format(R"("ph":"M","name":"process_sort_index","args":{{"sort_index":{}}})", pid));
    }
    for (const Event& event : events) {
      const bool is_metadata = event.type == "M";
      if (is_metadata && event.name != "thread_name") continue;
      uint64_t& tid = threads_[{pid, event.thread}];
      if (tid == 0) tid = ++last_;
      if (event.is_span()) {
        const auto [begin, end] = TimesOf(event, tid);
        add(tid, fmt::format(R"("ts":{},"dur":{},{})", begin, end - begin, event.members));
      } else if (!is_metadata || named_.insert(tid).second) {
        add(tid, event.members);
      }
    }
    return text;
  }

 private:
  // Each trace has its own reading of the clock, so a step may seem to begin just before the last
  // has ended. Viewers drop spans that overlap.
  std::pair<double, double> TimesOf(const Event& span, uint64_t tid) {
    if (!span.is_own_span()) return {span.begin, span.end()};
    double& end = ends_[tid];
    const double begin =
        end - span.begin < kMaxClockJitter ? std::max(span.begin, end) : span.begin;
    end = std::max(span.end(), begin);
    return {begin, end};
  }

  uint64_t last_ = 0;
  std::map<Process, uint64_t> processes_;
  std::map<std::pair<uint64_t, uint64_t>, uint64_t> threads_;
  std::set<uint64_t> named_;
  std::map<uint64_t, double> ends_;  // Of each thread's last own span.
};

}  // namespace

absl::StatusOr<Summary> Merge(FileSystem& files, std::span<const TraceFile> traces,
                              const std::string& output) {
  Numbering numbering(traces);
  Summarizer summarizer;
  std::vector<std::string> damaged;
  RETURN_IF_ERROR(ReplaceFile(files, output, [&](File& file) -> absl::Status {
    RETURN_IF_ERROR(file.Append(AsBytes(R"({"displayTimeUnit":"ms","traceEvents":[)")));
    bool is_empty = true;
    for (const TraceFile& trace : traces) {
      const absl::StatusOr<std::vector<Event>> events = ReadTrace(files, trace);
      if (!events.ok()) {
        damaged.emplace_back(events.status().message());
        continue;
      }
      summarizer.Add(trace, *events);
      const std::string text = numbering.Rewrite(trace.process, *events);
      const size_t first_comma = std::exchange(is_empty, false) ? 1 : 0;
      RETURN_IF_ERROR(file.Append(AsBytes(text).subspan(first_comma)));
    }
    if (is_empty) {
      return absl::DataLossError(fmt::format("no trace can be read\n{}", fmt::join(damaged, "\n")));
    }
    return file.Append(AsBytes("\n]}\n"));
  }));
  Summary summary = summarizer.Finish();
  summary.output = output;
  summary.damaged = std::move(damaged);
  return summary;
}

}  // namespace paceline::timeline
