// Follows the ledger's checks, to know up to which step the job's state is beyond doubt.
//
// A trainer that is found wrong may have been so ever since its last good check, and a holder since
// the holders last agreed. So a whole check of a step vouches for the state before that step, but
// not while a trainer that missed the check has unchecked work in that state.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>

#include "core/base/types.h"
#include "proto/model.pb.h"

namespace paceline {

class Trust {
 public:
  // Any of so many trainers may have contributed since.
  Trust(Step trusted, uint32_t trainers) : trusted_(trusted), agreed_(trusted) {
    for (uint32_t trainer = 0; trainer < trainers; ++trainer) owing_[trainer] = trusted;
  }

  // In the ledger's order. A trainer that `is_gone` can never be checked, and is not waited for.
  void OnRecord(const pb::StepRecord& record, const std::function<bool(uint32_t)>& is_gone) {
    for (const pb::Contribution& each : record.contributions()) {
      owing_.try_emplace(each.trainer(), agreed_);
    }
    if (!record.has_check()) return;
    for (const uint32_t trainer : record.check().passed()) owing_.erase(trainer);
    if (record.check().whole()) agreed_ = Step{record.step() - 1};
    std::erase_if(owing_, [&](const auto& entry) { return is_gone(entry.first); });
    trusted_ = agreed_;
    for (const auto& [trainer, since] : owing_) trusted_ = std::min(trusted_, since);
  }

  void GoBackTo(Step step) {
    trusted_ = std::min(trusted_, step);
    agreed_ = std::min(agreed_, step);
    std::erase_if(owing_, [&](const auto& entry) { return entry.second >= step; });
  }

  [[nodiscard]] Step trusted() const { return trusted_; }

 private:
  Step trusted_;
  Step agreed_;  // The step before the last whole check.
  // The trainers whose work has counted since their last good check, with `agreed_` as it was then.
  std::map<uint32_t, Step> owing_;
};

}  // namespace paceline
