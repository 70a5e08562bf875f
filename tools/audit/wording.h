// What `paceline verify` and `paceline diff` print. Each result ends in a newline, and nothing that
// a job's files or paths hold can break a line in it or steer a terminal.
#pragma once

#include <string>
#include <string_view>

#include "tools/audit/diff.h"
#include "tools/audit/verify.h"

namespace paceline {

std::string AsText(const Audit& audit);
std::string AsJson(const Audit& audit);
std::string FaultAsText(std::string_view fault);
std::string FaultAsJson(std::string_view fault);

std::string AsText(const RunDifference& difference);
std::string AsJson(const RunDifference& difference);

// Of a readable length, with escapes for what is not text. It adds no newline.
std::string AsOneLine(std::string_view text);

}  // namespace paceline
