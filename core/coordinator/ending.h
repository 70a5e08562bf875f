// How a job ends: its result, and the short while in which the coordinator dismisses the members.
#pragma once

#include <optional>
#include <string>
#include <utility>

#include "core/coordinator/checkpointer.h"
#include "core/coordinator/journal.h"

namespace paceline {

class Ending {
 public:
  // The job is going to fail, once the ledger has the steps up to `after` or it is time.
  struct Failure {
    std::string message;
    Step after;
    Time by;
  };

  Ending(JobContext& job, Journal& journal, Checkpointer& checkpointer)
      : job_(job), journal_(journal), checkpointer_(checkpointer) {}

  // Does nothing if `message` is empty. The ledger's lines come from the leader in batches, so the
  // news of a failure may well have overtaken those up to `after`.
  void FailAfter(Step after, const std::string& message);
  [[nodiscard]] const std::optional<Failure>& failure() const { return failure_; }

  // Each ends the job now. A success has been written to its files already.
  void Succeed(pb::Result result) { Conclude(std::move(result), kExitSucceeded); }
  void End(std::string state, ExitStatus status, std::string message);
  // Empty until then.
  [[nodiscard]] const std::optional<pb::Result>& result() const { return result_; }
  // Needs result(). Dismisses whoever is connected, and exits soon, or `at_once`.
  void Linger(bool at_once);

 private:
  void Conclude(pb::Result result, ExitStatus status);

  JobContext& job_;
  Journal& journal_;
  Checkpointer& checkpointer_;
  std::optional<Failure> failure_;
  std::optional<pb::Result> result_;
  ExitStatus status_ = kExitSucceeded;
  Time exit_by_{};
};

}  // namespace paceline
