// What the coordinator tells people: the job's state, and whom it awaits.
#pragma once

#include <string>

#include "core/coordinator/finisher.h"
#include "core/coordinator/regrouper.h"

namespace paceline {

class StatusWriter {
 public:
  StatusWriter(const JobContext& job, const HolderWatch& holder_watch, const Journal& journal,
               const Checkpointer& checkpointer, const Ending& ending,
               const Generations& generations, const Regrouper& regrouper, const Finisher& finisher)
      : job_(job),
        holder_watch_(holder_watch),
        journal_(journal),
        checkpointer_(checkpointer),
        ending_(ending),
        generations_(generations),
        regrouper_(regrouper),
        finisher_(finisher) {}

  // `leaving` says that the coordinator has been asked to exit.
  void Describe(bool leaving, pb::Status& status) const;
  // What keeps the job from getting on, or empty.
  [[nodiscard]] std::string Awaited() const;

 private:
  [[nodiscard]] std::string ServerTroubles() const;
  [[nodiscard]] bool HasAllCopies() const;
  [[nodiscard]] std::string State(bool leaving) const;

  const JobContext& job_;
  const HolderWatch& holder_watch_;
  const Journal& journal_;
  const Checkpointer& checkpointer_;
  const Ending& ending_;
  const Generations& generations_;
  const Regrouper& regrouper_;
  const Finisher& finisher_;
};

}  // namespace paceline
