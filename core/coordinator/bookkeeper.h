// Keeps the job's files and its members in step: claims the directory, writes the ledger, and tells
// members the plan and what has become durable.
#pragma once

#include "core/coordinator/checkpointer.h"
#include "core/coordinator/holder_watch.h"
#include "core/coordinator/journal.h"
#include "core/runtime/transfer.h"

namespace paceline {

class Bookkeeper {
 public:
  Bookkeeper(JobContext& job, const HolderWatch& holder_watch, Journal& journal,
             const Checkpointer& checkpointer)
      : job_(job), holder_watch_(holder_watch), journal_(journal), checkpointer_(checkpointer) {}

  // Takes the directory over, and makes the plan from what is recorded there. The rest needs that.
  absl::Status Claim();
  // Fails if the directory has been moved, removed or taken over. It looks a few times a second.
  absl::Status CheckDirectory();
  absl::Status WriteLedger();
  absl::Status SaveRetired();
  void Publish();

 private:
  JobContext& job_;
  const HolderWatch& holder_watch_;
  Journal& journal_;
  const Checkpointer& checkpointer_;
  Time next_directory_check_{};
  Time next_ledger_sync_{};
  bool has_failed_to_sync_ = false;
  Transfer<absl::Status> syncing_{job_.env};
};

}  // namespace paceline
