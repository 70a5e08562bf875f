#include "core/coordinator/origin_server.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "core/base/status_macros.h"
#include "core/checkpoint/download.h"

namespace paceline {
namespace {

uint32_t TableOf(const pb::Extent& extent) {
  return (extent.array() - kFirstSectionArray) / kSectionsPerTable;
}

// Only the records that `shard` holds.
Slice RecordsFor(uint32_t shard, const TablePlace& place, uint64_t floats, const Slice& records) {
  std::vector<const float*> held;
  for (uint64_t at = 0; at < records.size() / sizeof(float); at += floats) {
    const float* record = records.floats() + at;
    if (place.HolderOf(LoadWord(record)) == shard) held.push_back(record);
  }
  const Slice copy = HeapSlice(held.size() * floats * sizeof(float));
  for (size_t i = 0; i < held.size(); ++i) std::copy_n(held[i], floats, copy.floats() + i * floats);
  return copy;
}

}  // namespace

OriginServer::OriginServer(JobContext& job, Checkpoint origin)
    : job_(job),
      retry_(job.env),
      relay_(job.env, std::move(origin), *this, job.members.timeouts().silence) {}

absl::Status OriginServer::Advance() {
  return retry_.Try([&]() -> absl::Status {
    ASSIGN_OR_RETURN(const bool has_read, relay_.Advance());
    if (has_read) retry_.OnDone();
    return absl::OkStatus();
  });
}

size_t OriginServer::CountReaders(const pb::Extent& extent) {
  FollowPlan();
  return std::ranges::count_if(loaders_, [&](const HolderSpec& holder) {
    const Share& share = holder.share;
    if (extent.array() >= kFirstSectionArray) {
      return share.tables && places_[TableOf(extent)].PartitionAt(*share.tables);
    }
    if (extent.array() == kOwnStateArray) return share.in_worker;
    if (extent.array() == kCarriedArray) return share.may_lead;
    return (extent.array() == 0 ? share.floats : holder.held).Contains(RangeOf(extent));
  });
}

void OriginServer::Deliver(LinkId link, const pb::Extent& extent, const Slice& data) {
  FollowPlan();
  pb::Message message = job_.fence().Stamp();
  *message.mutable_fetched() = extent;
  if (!extent.has_shard() || extent.array() < kFirstSectionArray) {
    return job_.env.Send(link, message, data);
  }
  const uint64_t floats = FindArray(checkpoint().contents(), extent)->unit;
  job_.env.Send(link, message, RecordsFor(extent.shard(), places_[TableOf(extent)], floats, data));
}

void OriginServer::FollowPlan() {
  const pb::Plan& plan = job_.plan();
  if (std::exchange(plan_sequence_, plan.sequence()) == plan.sequence()) return;
  places_ = TablePlaces(plan);
  const bool group_loads = plan.group().open() && !plan.group().members().empty();
  loaders_ = group_loads ? MapToGroup(plan) : ChunkMap();
  for (int server = 0; server < plan.servers_size() && !plan.open(); ++server) {
    std::ranges::move(FirstCopiesOf(plan, server), std::back_inserter(loaders_));
  }
}

}  // namespace paceline
