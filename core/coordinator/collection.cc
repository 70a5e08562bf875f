#include "core/coordinator/collection.h"

#include <algorithm>
#include <functional>
#include <queue>
#include <utility>

#include "core/status_macros.h"

namespace paceline {

Collection::Collection(Environment& env, Fence fence, JobDirectory& directory,
                       pb::Manifest manifest, std::span<const Holder> holders,
                       std::optional<Import> import)
    : env_(env),
      fence_(fence),
      directory_(directory),
      manifest_(std::move(manifest)),
      import_(std::move(import)),
      sections_(Sections(manifest_.declaration(), holders[0].snapshot.arrays())) {
  manifest_.set_step(holders[0].snapshot.step());
  manifest_.set_arrays(holders[0].snapshot.arrays());
  *manifest_.mutable_updates() = holders[0].snapshot.updates();
  *manifest_.mutable_missing() = holders[0].snapshot.missing();
  manifest_.mutable_records()->Resize(static_cast<int>(sections_.size()), 0);
  for (const Holder& holder : holders) {
    pb::Snapshot part = holder.snapshot;
    manifest_.mutable_carried_bytes()->MergeFrom(part.carried_bytes());
    manifest_.set_own_state_bytes(manifest_.own_state_bytes() + part.own_state_bytes());
    for (int i = 0; i < part.records_size(); ++i) {
      const std::optional<uint64_t> imported =
          import_ && i % kSectionsPerTable == 0 ? import_->Rows(sections_[i].tensor) : std::nullopt;
      manifest_.set_records(i, imported.value_or(manifest_.records(i) + part.records(i)));
      if (imported) part.set_records(i, 0);
    }
    sources_.push_back(
        {holder.link,
         Download(Step{manifest_.step()}, Contents(manifest_.declaration(), part, holder.dense))});
  }
  arrays_ = Contents(manifest_);
}

bool Collection::IsFrom(std::span<const Holder> holders) const {
  return holders[0].snapshot.step() == manifest_.step() &&
         std::ranges::equal(holders, sources_, {}, &Holder::link, &Source::link);
}

Download* Collection::download(LinkId link) {
  const auto source = std::ranges::find(sources_, link, &Source::link);
  return source == sources_.end() ? nullptr : &source->download;
}

absl::StatusOr<bool> Collection::Advance() {
  if (!writer_) {
    ASSIGN_OR_RETURN(writer_, directory_.BeginCheckpoint());
  }
  for (; written_ < arrays_.size(); ++written_) {
    const uint32_t array = arrays_[written_].number;
    ASSIGN_OR_RETURN(const bool whole, array < kFirstSectionArray
                                           ? Concatenate(array)
                                           : Merge(array, sections_[array - kFirstSectionArray]));
    if (!whole) break;
  }
  for (Source& source : sources_) {
    while (auto request = source.download.NextRequest()) {
      pb::Message message = fence_.Stamp();
      *message.mutable_fetch() = *std::move(request);
      env_.Send(source.link, message);
    }
  }
  if (written_ < arrays_.size() || directory_.ledger()->written() < manifest_.step()) return false;
  RETURN_IF_ERROR(directory_.Commit(*writer_, manifest_));
  return true;
}

absl::StatusOr<bool> Collection::Concatenate(uint32_t array) {
  for (Source& source : sources_) {
    for (; source.download.array() == array; source.download.Pop()) {
      const Download::Chunk* chunk = source.download.front();
      if (chunk == nullptr) return false;
      std::span<const std::byte> bytes = chunk->data.bytes();
      std::vector<std::byte> imported;
      if (import_ && array == 0) {
        imported.assign(bytes.begin(), bytes.end());
        RETURN_IF_ERROR(import_->Overlay(chunk->extent.begin(), imported));
        bytes = imported;
      }
      RETURN_IF_ERROR(writer_->Append(bytes));
    }
  }
  return true;
}

absl::StatusOr<bool> Collection::Merge(uint32_t array, const Section& section) {
  if (import_ && (array - kFirstSectionArray) % kSectionsPerTable == 0 &&
      import_->Rows(section.tensor)) {
    RETURN_IF_ERROR(import_->StreamRecords(
        section, [&](std::span<const std::byte> bytes) { return writer_->Append(bytes); }));
    return true;
  }

  using Head = std::pair<uint64_t, size_t>;  // A source's next key.
  std::priority_queue<Head, std::vector<Head>, std::greater<>> heads;
  // Returns false if its next record has yet to arrive, which holds up all the others.
  const auto enter = [&](size_t i) {
    Source& source = sources_[i];
    if (source.download.array() != array) return true;
    const Download::Chunk* chunk = source.download.front();
    if (chunk == nullptr) return false;
    heads.emplace(section.Key(LoadWord(chunk->data.floats() + source.merged)), i);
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
  if (!records.empty()) RETURN_IF_ERROR(writer_->Append(std::as_bytes(std::span(records))));
  return flowing;
}

}  // namespace paceline
