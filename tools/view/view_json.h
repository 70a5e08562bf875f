// The one document from which the live page and the report are drawn. Its size is bounded.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "proto/status.pb.h"
#include "tools/view/run_view.h"

namespace paceline {

// What the ledger and the events do not say.
struct Present {
  pb::Status status;
  uint32_t trainers_per_worker = 1;
  std::vector<std::string> damage;  // Of other files.
  // Of a live page: Unix seconds, and the token that its address may hold.
  std::optional<double> now;
  std::string token;
};

// It has no `<`, so it may stand inside a script element.
std::string ViewJson(const RunView& view, const Present& present);

}  // namespace paceline
