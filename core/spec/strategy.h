// A strategy, as a job file spells it.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "proto/job.pb.h"

namespace paceline {

inline std::string StrategyWord(pb::Strategy strategy) {
  return strategy == pb::STRATEGY_PS          ? "ps"
         : strategy == pb::STRATEGY_ALLREDUCE ? "allreduce"
         : strategy == pb::STRATEGY_HYBRID    ? "hybrid"
                                              : "auto";
}

// Only one that is decided.
inline std::optional<pb::Strategy> ParseStrategy(std::string_view word) {
  for (const auto strategy : {pb::STRATEGY_PS, pb::STRATEGY_ALLREDUCE, pb::STRATEGY_HYBRID}) {
    if (word == StrategyWord(strategy)) return strategy;
  }
  return std::nullopt;
}

}  // namespace paceline
