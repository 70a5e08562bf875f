#include "core/coordinator/checkpointer.h"

#include <fmt/core.h>

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "core/base/status_macros.h"
#include "core/membership/chunk_map.h"
#include "core/model/declaration.h"
#include "core/telemetry/events.h"

namespace paceline {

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
  Collector::Part holder{
      worker->link, {0, Layout(manifest.declaration()).floats()}, report.snapshot()};
  if (job_.directory.spec().has_init_from()) {
    // Imported weights get a fresh optimizer.
    holder.snapshot.clear_updates();
    holder.snapshot.set_arrays(1);
  }
  return Collect(std::move(manifest), {&holder, 1});
}

absl::Status Checkpointer::MaybeMakeNext() {
  // Each server sends its chunk, and the group's first member all that the group holds.
  std::vector<const Member*> senders =
      holder_watch_.Servers().value_or(std::vector<const Member*>());
  if (job_.has_group()) senders.push_back(holder_watch_.FirstMember());
  const auto has_the_snapshot = [&](const Member* sender) {
    return sender != nullptr && sender->report.snapshot().step() > job_.checkpoint_step() &&
           sender->report.snapshot().step() == senders[0]->report.snapshot().step();
  };
  if (!holder_watch_.Intact() || !std::ranges::all_of(senders, has_the_snapshot)) {
    Abandon();
    return absl::OkStatus();
  }

  ChunkMap map = MapToServers(job_.plan());
  if (map.size() < senders.size()) map.push_back(MapToGroup(job_.plan()).front());
  std::vector<Collector::Part> parts;
  parts.reserve(senders.size());
  for (const Member* sender : senders) {
    parts.push_back({sender->link, map[parts.size()].share.floats, sender->report.snapshot()});
  }
  pb::Manifest manifest;
  *manifest.mutable_declaration() = job_.plan().declaration();
  *manifest.mutable_survey() = job_.directory.newest()->survey();
  return Collect(std::move(manifest), parts);
}

absl::Status Checkpointer::Collect(pb::Manifest manifest, std::span<const Collector::Part> parts) {
  const uint64_t step = parts[0].snapshot.step();
  if (!collector_ || !collector_->IsFrom(parts)) {
    Abandon();
    for (const Collector::Part& part : parts) {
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
