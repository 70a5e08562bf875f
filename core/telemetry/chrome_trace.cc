#include "core/telemetry/chrome_trace.h"

#include <fmt/core.h>

#include <utility>

#include "core/runtime/identity.h"
#include "core/spec/json.h"

namespace paceline {

ChromeTrace::ChromeTrace(std::string_view job, std::string_view host, const pb::Trace& subject)
    : step_(Step{subject.step()}),
      name_(ProcessName(subject.role(), subject.index())),
      text_(fmt::format(
          R"({{"displayTimeUnit":"ms","paceline":{{"job":{},"host":{},"role":"{}","index":{},)"
          R"("step":{}}},"traceEvents":[)"
          "\n",
          QuoteJson(job), QuoteJson(host), RoleName(subject.role()), subject.index(),
          subject.step())) {}

void ChromeTrace::AddThread(std::string_view name) {
  text_ += fmt::format(R"({{"ph":"M","name":"thread_name","pid":0,"tid":{},"args":{{"name":{}}}}},)"
                       "\n",
                       ++threads_, QuoteJson(name));
}

void ChromeTrace::AddSpan(std::string_view name, int64_t begin, int64_t end,
                          std::string_view arguments) {
  text_ += fmt::format(R"({{"ph":"X","cat":"paceline","name":"{}","pid":0,"tid":{},"ts":{},)"
                       R"("dur":{},"args":{{"step":{}{}}}}},)"
                       "\n",
                       name, threads_, begin, end - begin, uint64_t{step_}, arguments);
}

std::string ChromeTrace::Finish() && {
  text_ += fmt::format(R"({{"ph":"M","name":"process_name","pid":0,"args":{{"name":"{}"}}}}]}})"
                       "\n",
                       name_);
  return std::move(text_);
}

}  // namespace paceline
