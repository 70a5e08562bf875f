// Sees to a last checkpoint: for a job that is stopped or fails, for the coordinator's own exit,
// and for a member that would take the only copy of some state with it.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "core/coordinator/bookkeeper.h"
#include "core/coordinator/departure.h"
#include "core/coordinator/status.h"

namespace paceline {

class Shutdown {
 public:
  Shutdown(JobContext& job, const HolderWatch& holder_watch, Journal& journal,
           Checkpointer& checkpointer, Ending& ending, const Generations& generations,
           Bookkeeper& bookkeeper, const StatusWriter& status)
      : job_(job),
        holder_watch_(holder_watch),
        journal_(journal),
        checkpointer_(checkpointer),
        ending_(ending),
        generations_(generations),
        bookkeeper_(bookkeeper),
        status_(status) {}

  // The coordinator is to exit with a checkpoint. The steps go on without it, unless it is to
  // `stop_everyone`.
  void Leave(bool stop_everyone);
  // Needs a job that has not ended.
  void Advance();

  [[nodiscard]] bool leaving() const { return leaving_; }
  // Some process awaits a checkpoint in order to exit.
  [[nodiscard]] bool under_way() const { return departure_.has_value(); }

 private:
  // Ends a job whose leader has halted it, once the checkpoint of that step is durable.
  void MaybeHalt();
  [[nodiscard]] Departure::Scene DepartureScene() const;
  void GiveUpCheckpoint(const std::vector<const Member*>& holders);
  // A holder whose trainers were refused is told that instead, so that it is not started again.
  void Dismiss(const Member& holder, ExitStatus status, const std::string& reason);
  void ForgetGroup();

  JobContext& job_;
  const HolderWatch& holder_watch_;
  Journal& journal_;
  Checkpointer& checkpointer_;
  Ending& ending_;
  const Generations& generations_;
  Bookkeeper& bookkeeper_;
  const StatusWriter& status_;

  bool leaving_ = false;
  bool stop_everyone_ = false;
  uint32_t pauses_ = 0;  // That this coordinator has ordered.
  std::optional<Departure> departure_;
};

}  // namespace paceline
