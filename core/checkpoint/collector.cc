#include "core/checkpoint/collector.h"

#include <algorithm>
#include <utility>

#include "core/base/status_macros.h"
#include "core/model/declaration.h"
#include "core/model/layout.h"

namespace paceline {

Collector::Collector(Environment& env, Fence fence, JobDirectory& directory, pb::Manifest manifest,
                     std::span<const HeldPart> holders, std::optional<Import> import)
    : env_(env),
      fence_(fence),
      directory_(directory),
      manifest_(std::move(manifest)),
      holders_(holders.begin(), holders.end()),
      import_(std::move(import)),
      beginning_(env),
      committing_(env) {
  manifest_.set_step(holders[0].snapshot.step());
  manifest_.set_arrays(holders[0].snapshot.arrays());
  *manifest_.mutable_missing() = holders[0].snapshot.missing();
  const std::vector<Section> sections = Sections(manifest_.declaration(), manifest_.arrays());
  manifest_.mutable_records()->Resize(static_cast<int>(sections.size()), 0);
  for (HeldPart& holder : holders_) {
    for (int i = 0; import_ && i < holder.snapshot.records_size(); i += kSectionsPerTable) {
      const std::optional<uint64_t> imported = import_->Rows(sections[i].tensor);
      if (!imported) continue;
      manifest_.set_records(i, *imported);
      holder.snapshot.set_records(i, 0);
    }
    AddToManifest(holder.snapshot);
  }
}

void Collector::AddToManifest(const pb::Snapshot& part) {
  // Only a group knows what its replicas have thawed, and servers that have only tables do not hear
  // when replicas reset an optimizer. Of a resident model, only whoever has saved a tensor knows.
  const Layout layout(manifest_.declaration());
  const RangeSet share = RangeSet::FromBounds(part.share());
  auto& updates = *manifest_.mutable_updates();
  updates.Resize(std::max(updates.size(), part.updates_size()), 0);
  for (int i = 0; i < std::min(part.updates_size(), manifest_.declaration().tensors_size()); ++i) {
    const bool has = !manifest_.declaration().resident() || share.Contains(layout.tensors()[i]);
    const bool knows = (!share.empty() && has) || IsTable(manifest_.declaration().tensors(i));
    if (knows) updates[i] = std::max(updates[i], part.updates(i));
  }
  manifest_.mutable_carried_bytes()->MergeFrom(part.carried_bytes());
  manifest_.set_own_state_bytes(manifest_.own_state_bytes() + part.own_state_bytes());
  for (int i = 0; i < part.records_size(); ++i) {
    manifest_.set_records(i, manifest_.records(i) + part.records(i));
  }
}

bool Collector::IsFrom(std::span<const HeldPart> holders) const {
  return std::ranges::equal(holders, holders_, [](const HeldPart& holder, const HeldPart& known) {
    return holder.link == known.link && holder.snapshot.step() == known.snapshot.step() &&
           std::ranges::equal(holder.snapshot.share(), known.snapshot.share());
  });
}

absl::StatusOr<bool> Collector::Advance() {
  if (committing()) return Commit();
  if (!gathering_) RETURN_IF_ERROR(Begin());
  if (!gathering_) return false;
  ASSIGN_OR_RETURN(const bool gathered, gathering_->Advance());
  if (!gathered || directory_.ledger()->written() < step()) return false;
  return Commit();
}

std::function<void()> Collector::Abandon() && {
  gathering_.reset();
  return [writer = std::move(writer_)]() mutable { writer.reset(); };
}

absl::Status Collector::Begin() {
  std::optional begun = beginning_.Await(kMayBlock, directory_.BeginCheckpoint());
  if (!begun) return absl::OkStatus();
  ASSIGN_OR_RETURN(writer_, *std::move(begun));
  // The initial weights come from a trainer, and not from a holder's snapshot.
  gathering_ = directory_.files().is_shared() && step() > 0
                   ? HaveUploaded(env_, fence_, manifest_, holders_, *writer_)
                   : FetchAndMerge(env_, fence_, manifest_, holders_, *writer_, import_);
  return absl::OkStatus();
}

absl::StatusOr<bool> Collector::Commit() {
  if (!committing()) committing_.Start(kMayBlock, directory_.PrepareCommit(writer_, manifest_));
  std::optional<absl::StatusOr<pb::Manifest>> committed = committing_.Take();
  if (!committed) return false;
  RETURN_IF_ERROR(committed->status());
  directory_.OnCommitted(**std::move(committed));
  return true;
}

}  // namespace paceline
