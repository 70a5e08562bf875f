// How far a job is, and how fast it goes, for its status.
#pragma once

#include <cmath>
#include <optional>

#include "core/types.h"
#include "proto/model.pb.h"

namespace paceline {

class Progress {
 public:
  explicit Progress(Step step = {}) : step_(step) {}

  void Add(const pb::StepRecord& record) {
    if (record.step() <= step_) return;
    step_ = Step{record.step()};
    if (std::isfinite(record.loss())) loss_ = record.loss();
    for (const pb::Contribution& contribution : record.contributions()) {
      if (contribution.has_staleness()) staleness_ = contribution.staleness();
    }
    if (!window_start_) {
      window_start_ = record.time();
      return;
    }
    window_samples_ += static_cast<double>(record.samples());
    ++window_steps_;
    if (const double seconds = record.time() - *window_start_; seconds >= kWindowSeconds) {
      samples_per_second_ = window_samples_ / seconds;
      steps_per_second_ = window_steps_ / seconds;
      window_start_ = record.time();
      window_samples_ = window_steps_ = 0;
    }
  }

  [[nodiscard]] Step step() const { return step_; }
  [[nodiscard]] std::optional<double> loss() const { return loss_; }
  [[nodiscard]] std::optional<uint64_t> staleness() const { return staleness_; }
  [[nodiscard]] std::optional<double> samples_per_second() const { return samples_per_second_; }
  [[nodiscard]] std::optional<double> steps_per_second() const { return steps_per_second_; }

 private:
  static constexpr double kWindowSeconds = 0.5;

  Step step_;
  std::optional<double> loss_;
  std::optional<uint64_t> staleness_;
  std::optional<double> samples_per_second_;
  std::optional<double> steps_per_second_;
  std::optional<double> window_start_;
  double window_samples_ = 0;
  double window_steps_ = 0;
};

}  // namespace paceline
