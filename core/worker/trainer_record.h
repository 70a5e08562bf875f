// What a worker knows of one of its trainers across that trainer's processes: how often it has been
// restarted, what it has warned of, and why it will not be started again.
#pragma once

#include <cstdint>
#include <deque>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "core/model/declaration.h"
#include "core/model/logged.h"
#include "core/runtime/node.h"
#include "core/runtime/restart_budget.h"

namespace paceline {

class TrainerRecord {
 public:
  TrainerRecord(Environment& env, uint32_t index) : env_(env), index_(index) {}

  // Returns how long to wait before the next start, unless backoffLimit is used up. `furthest` is
  // the job's highest step so far.
  Duration Restart(pb::Restart::Cause cause, const std::string& why, const pb::JobSpec& spec,
                   Step furthest);
  // A refusal turns this worker away, and a failure ends the job.
  void Refuse(std::string_view why);
  void Fail(std::string message) { failure_ = std::move(message); }
  void MakeRefusalFatal() { failure_ = std::exchange(refusal_, {}); }

  void Warn(std::string_view text);
  // Each takes out the names that are past the job's limit, with a warning.
  void CapStepNames(Logged& logged) { Cap(step_names_, logged); }
  void CapResultNames(Logged& logged) { Cap(result_names_, logged); }

  void FillReport(pb::Report& report) const;
  [[nodiscard]] std::string Name() const;
  [[nodiscard]] uint32_t index() const { return index_; }
  [[nodiscard]] uint32_t restarts() const { return restarts_; }
  [[nodiscard]] const std::string& refusal() const { return refusal_; }
  [[nodiscard]] bool given_up() const { return !refusal_.empty() || !failure_.empty(); }

 private:
  void Cap(NameCap& names, Logged& logged);

  Environment& env_;
  uint32_t index_;
  RestartBudget budget_;
  uint32_t restarts_ = 0;
  std::deque<pb::Restart> recent_restarts_;
  std::string refusal_;
  std::string failure_;
  std::set<std::string> warnings_;
  NameCap step_names_{kMaxStepNames};
  NameCap result_names_{kMaxLoggedNames - 1};
};

}  // namespace paceline
