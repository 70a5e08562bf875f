// How far a job is, how fast it goes, and how much of its time has taken it further.
#pragma once

#include <array>
#include <deque>
#include <optional>

#include "core/base/types.h"
#include "core/model/logged.h"
#include "proto/insight.pb.h"

namespace paceline {

namespace pb {
class Status;
}

// The upper bounds, in seconds, by which steps are counted.
inline constexpr std::array kStepDurationBounds = {0.001, 0.003, 0.01, 0.03, 0.1,   0.3,
                                                   1.0,   3.0,   10.0, 30.0, 100.0, 300.0};

class Progress {
 public:
  explicit Progress(Step step);

  // The job stands after this step, which may be an earlier one than it did.
  void MoveTo(Step step);
  // Returns false for a record that is no news.
  bool Add(const pb::StepRecord& record, Time now);

  [[nodiscard]] Step step() const { return step_; }
  [[nodiscard]] Step furthest() const { return furthest_; }
  // The last step's commit, in Unix seconds, unless the job has been moved since.
  [[nodiscard]] std::optional<double> last_time() const { return last_time_; }
  [[nodiscard]] double steps_per_second() const { return steps_per_second_.value_or(0); }
  [[nodiscard]] const pb::Readings::Job& readings() const { return readings_; }
  // Empty unless logged names have been left out.
  [[nodiscard]] const std::string& warning() const { return warning_; }
  void Describe(pb::Status& status, Time now) const;

 private:
  void AddValues(const pb::StepRecord& record);
  void AddDuration(double seconds, const pb::StepRecord& record);

  Step step_;
  Step furthest_;
  std::optional<double> last_time_;
  std::optional<double> finite_loss_;
  std::optional<uint64_t> staleness_;
  pb::Readings::Job readings_;
  NameCap names_{kMaxStepNames};
  std::string warning_;

  std::optional<double> samples_per_second_;
  std::optional<double> steps_per_second_;
  double window_seconds_ = 0;
  double window_samples_ = 0;
  double window_steps_ = 0;

  std::deque<double> recent_durations_;
  double usual_seconds_ = 0;
  std::optional<Time> first_heard_;
  Time last_heard_{};
};

}  // namespace paceline
