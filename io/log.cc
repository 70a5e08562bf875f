#include "io/log.h"

#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

namespace paceline {

void NameLog(const std::string& name) {
  spdlog::set_default_logger(spdlog::stderr_color_mt(name));
  spdlog::set_pattern("%Y-%m-%dT%H:%M:%S.%eZ %^%l%$ %n: %v", spdlog::pattern_time_type::utc);
}

void LogInfo(std::string_view text) { spdlog::log(spdlog::level::info, text); }
void LogWarning(std::string_view text) { spdlog::log(spdlog::level::warn, text); }
void LogError(std::string_view text) { spdlog::log(spdlog::level::err, text); }

}  // namespace paceline
