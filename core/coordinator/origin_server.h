// Serves the checkpoint that a generation starts from to that generation's holders.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/checkpoint/relay.h"
#include "core/coordinator/disk_retry.h"
#include "core/coordinator/job_context.h"
#include "core/membership/chunk_map.h"

namespace paceline {

class OriginServer final : private Relay::Audience {
 public:
  OriginServer(JobContext& job, Checkpoint origin);

  [[nodiscard]] const Checkpoint& checkpoint() const { return relay_.checkpoint(); }
  void OnFetch(LinkId link, const pb::Extent& extent) { relay_.OnFetch(link, extent); }
  // Fails if the checkpoint is damaged.
  absl::Status Advance();
  // Why it cannot be read for now, or empty.
  [[nodiscard]] const std::string& trouble() const { return retry_.trouble(); }

 private:
  size_t CountReaders(const pb::Extent& extent) override;
  void Deliver(LinkId link, const pb::Extent& extent, const Slice& data) override;
  void FollowPlan();

  JobContext& job_;
  DiskRetry retry_;
  std::optional<uint64_t> plan_sequence_;
  // By that plan.
  ChunkMap loaders_;
  std::vector<TablePlace> places_;
  Relay relay_;
};

}  // namespace paceline
