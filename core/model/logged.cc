#include "core/model/logged.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

namespace paceline {
namespace {

constexpr const char* kLossName = "loss";

}  // namespace

bool NameCap::Apply(Logged& logged) {
  std::vector<std::string> strangers;
  for (const auto& [name, value] : logged) {
    if (name != kLossName && !names_.contains(name)) strangers.push_back(name);
  }
  // So that trainers which log the same names keep the same ones.
  std::ranges::sort(strangers);
  const size_t before = logged.size();
  for (const std::string& name : strangers) {
    if (names_.size() < most_ && name.size() <= kMaxLoggedNameBytes) {
      names_.insert(name);
    } else {
      logged.erase(name);
    }
  }
  return logged.size() == before;
}

std::string NameCap::Warning() const {
  return fmt::format(
      "some logged values are left out: a job keeps {} names beside `loss`, of up to {} bytes. Log "
      "under the same few names at every step",
      most_, kMaxLoggedNameBytes);
}

void LoggedMeans::Add(const Logged& logged, double weight) {
  if (weight == 0) return;
  for (const auto& [name, value] : logged) {
    Sum& sum = sums_[name];
    sum.total += weight * value;
    sum.weight += weight;
  }
}

Logged LoggedMeans::Means() const {
  Logged means;
  for (const auto& [name, sum] : sums_) {
    if (means.size() < kMaxStepNames + means.count(kLossName) || name == kLossName) {
      means[name] = sum.total / sum.weight;
    }
  }
  return means;
}

void LoggedMeans::WriteTo(pb::StepRecord& record) const {
  Logged& logged = *record.mutable_logged() = Means();
  record.set_loss(std::numeric_limits<double>::quiet_NaN());
  const auto loss = logged.find(kLossName);
  if (loss == logged.end()) return;
  record.set_loss(loss->second);
  if (!std::isfinite(loss->second)) record.set_nonfinite_loss(true);
  logged.erase(loss);
}

}  // namespace paceline
