// Starts each generation from a checkpoint. Starting, resuming, resharding and rolling back are all
// this one path.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/coordinator/checkpointer.h"
#include "core/coordinator/ending.h"
#include "core/coordinator/holder_watch.h"
#include "core/coordinator/origin_server.h"
#include "core/coordinator/planner.h"

namespace paceline {

class Generations {
 public:
  Generations(JobContext& job, HolderWatch& holder_watch, Journal& journal,
              Checkpointer& checkpointer, Ending& ending, const Planner& planner)
      : job_(job),
        holder_watch_(holder_watch),
        journal_(journal),
        checkpointer_(checkpointer),
        ending_(ending),
        planner_(planner),
        finding_origin_(job.env) {}

  // Starts a generation, once all servers are there, unless the present one can go on.
  absl::Status MaybeStart();
  // Lets workers dial the servers, once all of those hold their chunks.
  void MaybeOpen();
  void OnFetch(LinkId link, const pb::Extent& extent) {
    if (origin_) origin_->OnFetch(link, extent);
  }
  // If the checkpoint turns out to be damaged, another generation follows.
  void ServeOrigin();

  // The checkpoint that this generation started from, if this coordinator started it.
  [[nodiscard]] const Checkpoint* origin() const {
    return origin_ ? &origin_->checkpoint() : nullptr;
  }
  // Why that cannot be read for now, or empty.
  [[nodiscard]] std::string trouble() const { return origin_ ? origin_->trouble() : ""; }
  [[nodiscard]] bool reading_origin() const { return finding_origin_.running(); }

 private:
  // Whether that server is this generation's, and nothing that it has let go of is lost.
  [[nodiscard]] bool CanGoOn(const Member& server);
  absl::Status Start(const std::vector<const Member*>& servers);
  // Fails the job if rollbacks have used up backoffLimit.
  void SpendOnRollback();

  JobContext& job_;
  HolderWatch& holder_watch_;
  Journal& journal_;
  Checkpointer& checkpointer_;
  Ending& ending_;
  const Planner& planner_;

  std::optional<OriginServer> origin_;
  // Since the job last got further than ever before.
  struct {
    Step furthest{};
    int32_t count = 0;
  } futile_rollbacks_;
  Background<absl::StatusOr<JobDirectory::Origin>> finding_origin_;
};

}  // namespace paceline
