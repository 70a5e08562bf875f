#include "core/coordinator/checkpointer.h"

#include <fmt/core.h>

#include <functional>
#include <iterator>
#include <string>
#include <utility>
#include <vector>

#include "core/base/range_set.h"
#include "core/base/status_macros.h"
#include "core/membership/chunk_map.h"
#include "core/membership/server_picker.h"
#include "core/model/declaration.h"
#include "core/telemetry/events.h"

namespace paceline {
namespace {

std::vector<pb::Manifest::Part::Partition> PartitionsAt(uint32_t shard,
                                                        const std::vector<TablePlace>& places,
                                                        const pb::Plan& plan) {
  std::vector<pb::Manifest::Part::Partition> partitions;
  for (int table = 0; table < std::ssize(places); ++table) {
    const std::optional<uint32_t> index = places[table].PartitionAt(shard);
    if (!index) continue;
    pb::Manifest::Part::Partition& partition = partitions.emplace_back();
    partition.set_table(table);
    partition.set_index(*index);
    partition.set_count(plan.spreads(table).partitions());
  }
  return partitions;
}

}  // namespace

absl::Status Checkpointer::MakeFirst() {
  const Member* worker = job_.Appoint(job_.plan().initializer(),
                                      [](const Member& each) { return each.report.ready(); });
  if (worker == nullptr) return absl::OkStatus();
  const pb::Report& report = worker->report;
  if (job_.plan().initializer() != report.instance())
    job_.Amend().set_initializer(report.instance());
  if (!report.has_snapshot()) return absl::OkStatus();

  pb::Manifest manifest;
  *manifest.mutable_declaration() = report.declaration();
  *manifest.mutable_survey() = report.survey();
  RETURN_IF_ERROR(Validate(manifest.declaration()));
  HeldPart holder{.link = worker->link, .snapshot = report.snapshot()};
  RangeSet(Range{0, Layout(manifest.declaration()).floats()})
      .WriteBounds(*holder.snapshot.mutable_share());
  if (job_.directory.spec().has_init_from()) {
    // Imported weights get a fresh optimizer.
    holder.snapshot.clear_updates();
    holder.snapshot.set_arrays(1);
    manifest.mutable_survey()->clear_frozen_checksum();
  }
  return Collect(std::move(manifest), {&holder, 1});
}

absl::Status Checkpointer::MaybeMakeNext() {
  const std::vector<HeldPart> parts = OfferedParts();
  if (parts.empty()) {
    Abandon();
    return absl::OkStatus();
  }
  const pb::Manifest& newest = *job_.directory.newest();
  pb::Manifest manifest;
  *manifest.mutable_declaration() = job_.plan().declaration();
  *manifest.mutable_survey() = newest.survey();
  if (std::ranges::any_of(manifest.declaration().tensors(), &pb::TensorInfo::frozen)) {
    manifest.set_initial_checksum(newest.step() == 0 ? newest.checksum()
                                                     : newest.initial_checksum());
  }
  return Collect(std::move(manifest), parts);
}

std::vector<HeldPart> Checkpointer::OfferedParts() const {
  const auto snapshot_of = [](const Member& member, uint32_t chunk) -> const pb::Snapshot& {
    const pb::ChunkStatus* status = StatusOf(member, chunk);
    return status != nullptr ? status->snapshot() : member.report.snapshot();
  };
  const Member* leader = holder_watch_.Leader();
  const uint64_t step = leader != nullptr ? snapshot_of(*leader, 0).step() : 0;
  if (step <= job_.checkpoint_step() || !job_.plan().open() || !holder_watch_.Intact()) return {};

  ChunkMap map = MapToServers(job_.plan());
  if (job_.has_group()) {
    if (holder_watch_.FirstMember() == nullptr) return {};
    std::ranges::move(MapToGroup(job_.plan()), std::back_inserter(map));
  }
  const std::vector<TablePlace> places = TablePlaces(job_.plan());
  std::vector<HeldPart> parts;
  for (const HolderSpec& holder : map) {
    if (holder.saved.empty()) continue;
    const Member* sender = holder_watch_.Playing(holder);
    if (sender == nullptr) return {};
    const pb::Snapshot& snapshot = snapshot_of(*sender, holder.chunk);
    if (snapshot.step() != step || RangeSet::FromBounds(snapshot.share()) != holder.saved.floats) {
      return {};
    }
    HeldPart& part = parts.emplace_back(HeldPart{.link = sender->link, .snapshot = snapshot});
    if (holder.role != pb::ROLE_PS) continue;
    part.chunk = holder.chunk;
    part.partitions = PartitionsAt(holder.chunk, places, job_.plan());
  }
  return parts;
}

absl::Status Checkpointer::Collect(pb::Manifest manifest, std::span<const HeldPart> parts) {
  const uint64_t step = parts[0].snapshot.step();
  if (!collector_ || !collector_->IsFrom(parts)) {
    Abandon();
    for (const HeldPart& part : parts) {
      RETURN_IF_ERROR(Validate(part.snapshot, manifest.declaration()));
    }
    std::optional<Import> import;
    if (step == 0 && job_.directory.spec().has_init_from()) {
      ASSIGN_OR_RETURN(const StoredWeights weights,
                       OpenWeights(job_.directory.files(), job_.directory.spec().init_from()));
      ASSIGN_OR_RETURN(import, Import::Match(weights, manifest.declaration()));
    }
    manifest.set_time(job_.env.UnixSeconds());
    collector_.emplace(job_.env, job_.fence(), job_.directory, std::move(manifest), parts,
                       std::move(import));
  }
  return Advance();
}

absl::Status Checkpointer::Advance() {
  const absl::StatusOr<bool> committed = collector_->Advance();
  if (committed.ok() && !*committed) return absl::OkStatus();
  Abandon();
  RETURN_IF_ERROR(committed.status());
  const uint64_t step = job_.checkpoint_step();
  if (!job_.plan().has_declaration()) {
    pb::Plan& plan = job_.Amend();
    plan.clear_initializer();
    *plan.mutable_spec() = job_.directory.spec();
    *plan.mutable_declaration() = job_.directory.newest()->declaration();
    plan.set_frozen_checksum(job_.directory.newest()->survey().frozen_checksum());
  }
  job_.checkpoint_retry.OnDone();
  seconds_ = job_.env.UnixSeconds() - job_.directory.newest()->time();
  const std::string news = fmt::format("the checkpoint of step {} is durable", step);
  job_.env.Log(Severity::kInfo, news);
  journal_.Note(MakeEvent(pb::Event::KIND_CHECKPOINT, news), Step{step});
  return absl::OkStatus();
}

void Checkpointer::Abandon() {
  if (!collector_) return;
  std::function<void()> remove = std::move(*collector_).Abandon();
  collector_.reset();
  removing_.Take();
  if (!removing_.busy()) removing_.Start(kMayBlock, std::move(remove));
}

}  // namespace paceline
