#include "io/log.h"

#include <fmt/core.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include <cstdlib>
#include <mutex>

#include "core/base/printable.h"
#include "core/spec/json.h"

namespace paceline {
namespace {

// The members that a line of JSON has between its level and its message.
struct LogContext {
  std::mutex mutex;
  bool json = false;
  std::string process;
  std::string job;
  std::optional<uint64_t> step;
} log_context;

void WriteLine(spdlog::level::level_enum level, std::string_view text) {
  const std::scoped_lock lock(log_context.mutex);
  if (!log_context.json) return spdlog::log(level, PrintableLines(text));
  const std::string& job = log_context.job;
  spdlog::log(level, R"("job":{},{},"step":{},"message":{})", job.empty() ? "null" : QuoteJson(job),
              log_context.process, log_context.step ? std::to_string(*log_context.step) : "null",
              PrintableJson(QuoteJson(text)));
}

}  // namespace

void NameLog(std::string_view role, std::optional<uint32_t> index) {
  const std::scoped_lock lock(log_context.mutex);
  const char* format = std::getenv(kLogFormatVariable);
  log_context.json = format != nullptr && std::string_view(format) == "json";
  if (const char* job = std::getenv(kJobNameVariable)) log_context.job = job;
  log_context.process = fmt::format(R"("role":"{}","index":{})", role, index.value_or(0));
  spdlog::set_default_logger(
      spdlog::stderr_color_mt(index ? fmt::format("{}-{}", role, *index) : std::string(role)));
  spdlog::set_pattern(log_context.json ? R"({"time":"%Y-%m-%dT%H:%M:%S.%eZ","level":"%l",%v})"
                                       : "%Y-%m-%dT%H:%M:%S.%eZ %^%l%$ %n: %v",
                      spdlog::pattern_time_type::utc);
}

void PlaceLog(std::string_view job, uint64_t step) {
  const std::scoped_lock lock(log_context.mutex);
  if (!job.empty()) log_context.job = job;
  log_context.step = step;
}

void LogInfo(std::string_view text) { WriteLine(spdlog::level::info, text); }
void LogWarning(std::string_view text) { WriteLine(spdlog::level::warn, text); }

}  // namespace paceline
