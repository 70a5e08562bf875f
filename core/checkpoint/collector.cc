#include "core/checkpoint/collector.h"

#include <algorithm>
#include <functional>
#include <queue>
#include <utility>

#include "core/base/status_macros.h"
#include "core/model/declaration.h"

namespace paceline {

Collector::Collector(Environment& env, Fence fence, JobDirectory& directory, pb::Manifest manifest,
                     std::span<const Part> holders, std::optional<Import> import)
    : env_(env),
      fence_(fence),
      directory_(directory),
      manifest_(std::move(manifest)),
      import_(std::move(import)),
      sections_(Sections(manifest_.declaration(), holders[0].snapshot.arrays())),
      writing_(std::in_place, env),
      committing_(env) {
  manifest_.set_step(holders[0].snapshot.step());
  manifest_.set_arrays(holders[0].snapshot.arrays());
  *manifest_.mutable_missing() = holders[0].snapshot.missing();
  manifest_.mutable_records()->Resize(static_cast<int>(sections_.size()), 0);
  for (const Part& holder : holders) {
    pb::Snapshot part = holder.snapshot;
    // Only a group knows what its replicas have thawed, and servers that have only tables do not
    // hear when replicas reset an optimizer.
    auto& updates = *manifest_.mutable_updates();
    updates.Resize(std::max(updates.size(), part.updates_size()), 0);
    for (int i = 0; i < std::min(part.updates_size(), manifest_.declaration().tensors_size());
         ++i) {
      const bool knows = !part.share().empty() || IsTable(manifest_.declaration().tensors(i));
      if (knows) updates[i] = std::max(updates[i], part.updates(i));
    }
    manifest_.mutable_carried_bytes()->MergeFrom(part.carried_bytes());
    manifest_.set_own_state_bytes(manifest_.own_state_bytes() + part.own_state_bytes());
    for (int i = 0; i < part.records_size(); ++i) {
      const std::optional<uint64_t> imported =
          import_ && i % kSectionsPerTable == 0 ? import_->Rows(sections_[i].tensor) : std::nullopt;
      manifest_.set_records(i, imported.value_or(manifest_.records(i) + part.records(i)));
      if (imported) part.set_records(i, 0);
    }
    const RangeSet share = RangeSet::FromBounds(part.share());
    const RangeSet frozen =
        manifest_.has_initial_checksum() ? FrozenIn(manifest_.declaration(), part) : RangeSet();
    sources_.push_back(
        {holder, Download(Step{manifest_.step()},
                          Contents(manifest_.declaration(), part, share - frozen, share),
                          WindowExtents(holders.size()), holder.chunk)});
  }
  arrays_ = Contents(manifest_);
}

bool Collector::IsFrom(std::span<const Part> holders) const {
  return std::ranges::equal(holders, sources_, [](const Part& holder, const Source& source) {
    const Part& known = source.part;
    return holder.link == known.link && holder.snapshot.step() == known.snapshot.step() &&
           std::ranges::equal(holder.snapshot.share(), known.snapshot.share());
  });
}

Download* Collector::download(LinkId link, uint32_t chunk) {
  const auto source = std::ranges::find_if(sources_, [&](const Source& each) {
    return each.part.link == link && each.part.chunk == chunk;
  });
  return source == sources_.end() ? nullptr : &source->download;
}

absl::StatusOr<bool> Collector::Advance() {
  RETURN_IF_ERROR(writing_->Take().value_or(absl::OkStatus()));
  if (!writing_->busy() && !committing()) WriteWhatHasArrived();
  AskForMore();
  const bool written = whole_arrays_ == arrays_.size() && !writing_->busy();
  if (!committing() && (!written || directory_.ledger()->written() < step())) return false;
  return Commit();
}

std::function<void()> Collector::Abandon() && {
  writing_.reset();
  return [writer = std::move(writer_)]() mutable { writer.reset(); };
}

void Collector::WriteWhatHasArrived() {
  Writes writes;
  for (; whole_arrays_ < arrays_.size(); ++whole_arrays_) {
    const uint32_t array = arrays_[whole_arrays_].number;
    const bool whole = array < kFirstSectionArray
                           ? Concatenate(array, writes)
                           : Merge(array, sections_[array - kFirstSectionArray], writes);
    if (!whole) break;
  }
  if (writes.empty() && writer_) return;
  writing_->Start(
      kMayBlock,
      [this, begin = directory_.BeginCheckpoint(), writes = std::move(writes)]() -> absl::Status {
        if (!writer_) {
          ASSIGN_OR_RETURN(writer_, begin());
        }
        for (const auto& write : writes) RETURN_IF_ERROR(write(*writer_));
        return absl::OkStatus();
      });
}

void Collector::AskForMore() {
  for (Source& source : sources_) {
    while (auto request = source.download.NextRequest()) {
      pb::Message message = fence_.To(source.part.chunk).Stamp();
      *message.mutable_fetch() = *std::move(request);
      env_.Send(source.part.link, message);
      moved_ = env_.Now();
    }
  }
}

absl::StatusOr<bool> Collector::Commit() {
  if (!committing()) {
    ASSIGN_OR_RETURN(DiskWork<pb::Manifest> commit, directory_.PrepareCommit(writer_, manifest_));
    committing_.Start(kMayBlock, std::move(commit));
  }
  std::optional<absl::StatusOr<pb::Manifest>> committed = committing_.Take();
  if (!committed) return false;
  RETURN_IF_ERROR(committed->status());
  directory_.OnCommitted(**std::move(committed));
  return true;
}

bool Collector::Concatenate(uint32_t array, Writes& writes) {
  while (true) {
    Download* next = nullptr;
    for (Source& source : sources_) {
      if (source.download.array() != array) continue;
      // Own state has no places. Each holder's follows that of the one before.
      const bool is_earlier = next == nullptr || (array != kOwnStateArray &&
                                                  source.download.position() < next->position());
      if (is_earlier) next = &source.download;
    }
    if (next == nullptr) return true;
    const Download::Transfer* transfer = next->front();
    if (transfer == nullptr) return false;
    writes.emplace_back([this, array, data = transfer->data, begin = transfer->extent.begin()](
                            CheckpointWriter& writer) -> absl::Status {
      if (!import_ || array != 0) return writer.Append(data.bytes());
      const Slice imported = HeapCopy(data.text());
      RETURN_IF_ERROR(import_->Overlay(begin, imported.bytes()));
      return writer.Append(imported.bytes());
    });
    next->Pop();
  }
}

bool Collector::Merge(uint32_t array, const Section& section, Writes& writes) {
  if (import_ && (array - kFirstSectionArray) % kSectionsPerTable == 0 &&
      import_->Rows(section.tensor)) {
    writes.emplace_back([&import = *import_, &section](CheckpointWriter& writer) {
      return import.StreamRecords(
          section, [&](std::span<const std::byte> bytes) { return writer.Append(bytes); });
    });
    return true;
  }

  using Head = std::pair<uint64_t, size_t>;  // A source's next key.
  std::priority_queue<Head, std::vector<Head>, std::greater<>> heads;
  // Returns false if its next record has yet to arrive, which holds up all the others.
  const auto enter = [&](size_t i) {
    Source& source = sources_[i];
    if (source.download.array() != array) return true;
    const Download::Transfer* transfer = source.download.front();
    if (transfer == nullptr) return false;
    heads.emplace(section.Key(LoadWord(transfer->data.floats() + source.merged)), i);
    return true;
  };
  bool flowing = true;
  for (size_t i = 0; i < sources_.size() && flowing; ++i) flowing = enter(i);

  std::vector<float> records;
  while (flowing && !heads.empty()) {
    const size_t i = heads.top().second;
    heads.pop();
    Source& source = sources_[i];
    const Slice& data = source.download.front()->data;
    const float* record = data.floats() + source.merged;
    records.insert(records.end(), record, record + section.record_floats());
    source.merged += section.record_floats();
    if (source.merged * sizeof(float) == data.size()) {
      source.download.Pop();
      source.merged = 0;
    }
    flowing = enter(i);
  }
  if (!records.empty()) {
    writes.emplace_back([records = std::move(records)](CheckpointWriter& writer) {
      return writer.Append(std::as_bytes(std::span(records)));
    });
  }
  return flowing;
}

}  // namespace paceline
