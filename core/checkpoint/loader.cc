#include "core/checkpoint/loader.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <string>
#include <utility>

#include "core/model/carried.h"

namespace paceline {
namespace {

pb::Snapshot PartFor(Shard& shard, pb::Snapshot source) {
  if (!shard.share().in_worker) source.clear_own_state_bytes();
  if (shard.carried().empty()) source.clear_carried_bytes();
  for (int i = 0; i < source.records_size(); ++i) {
    if (!shard.tables()[i / kSectionsPerTable]) source.set_records(i, 0);
  }
  return source;
}

RangeSet FrozenAtHand(const Shard& shard, const pb::Snapshot& source) {
  return shard.began_with_frozen() ? FrozenIn(shard.declaration(), source) : RangeSet();
}

}  // namespace

Loader::Loader(Environment& env, Shard& shard, const pb::Snapshot& source, size_t loaders,
               const StoredParts& parts)
    : env_(env),
      shard_(shard),
      source_(PartFor(shard, source)),
      sections_(Sections(shard.declaration(), source.arrays())),
      parts_(parts.empty() ? nullptr
                           : std::make_unique<PartReader>(env, parts, *shard.share().tables)),
      download_(shard.step(), ListWanted(source), WindowExtents(parts_ ? 1 : loaders),
                shard.share().in_worker ? 0 : shard.share().tables.value_or(0),
                shard.share().in_worker ? std::nullopt : shard.share().tables),
      carried_(AllocateCarried(env, CarriedFloats(source_.carried_bytes()) * sizeof(float))),
      own_state_(
          env.Allocate(FloatsFor(source_.own_state_bytes()) * sizeof(float), Sharing::kShared)) {
  shard.OnFetched(FrozenAtHand(shard, source), {});
  shard.batches() = BatchSet(source);
  std::copy_n(source.updates().begin(),
              std::min<size_t>(source.updates_size(), shard.updates().size()),
              shard.updates().begin());
}

std::vector<Array> Loader::ListWanted(const pb::Snapshot& source) const {
  const RangeSet weights = shard_.range() - shard_.stale() - FrozenAtHand(shard_, source);
  std::vector<Array> arrays = Contents(shard_.declaration(), source_, weights, shard_.held());
  for (Array& array : arrays) {
    if (parts_) array.floats = parts_->RecordsIn(array.number).value_or(array.floats);
  }
  return arrays;
}

bool Loader::Advance(Dialer& source, Fence fence) {
  if (parts_) TakeFromParts();
  for (; download_.front() != nullptr; download_.Pop()) Store(*download_.front());
  if (download_.array().value_or(kFirstSectionArray) >= kFirstSectionArray &&
      !std::exchange(has_all_but_rows_, true)) {
    std::vector<Slice> states = UnpackCarried(carried_, source_.carried_bytes());
    states.resize(shard_.carried().size());
    shard_.carried() = std::move(states);
  }
  if (!download_.array()) return true;
  if (!source.answered()) return false;
  std::vector<pb::Extent> wanted;
  if (std::exchange(asked_, source.link()) != source.link()) wanted = download_.Awaited();
  while (auto request = download_.NextRequest()) wanted.push_back(*std::move(request));
  const auto is_in_parts = [&](const pb::Extent& extent) {
    return parts_ && parts_->Covers(extent);
  };
  if (parts_ && !parts_->busy()) {
    std::vector<pb::Extent> unread = download_.Awaited();
    std::erase_if(unread, std::not_fn(is_in_parts));
    if (!unread.empty()) parts_->Start(std::move(unread));
  }
  std::erase_if(wanted, is_in_parts);
  for (pb::Extent& extent : wanted) {
    pb::Message message = fence.Stamp();
    *message.mutable_fetch() = std::move(extent);
    source.Send(message);
  }
  return false;
}

// If the checkpoint is damaged, the coordinator will find that too, and knows what to do.
void Loader::TakeFromParts() {
  std::optional<absl::StatusOr<PartReader::Batch>> batch = parts_->Take();
  if (!batch) return;
  if (batch->ok()) {
    for (auto& [extent, data] : **batch) download_.OnFetched(extent, std::move(data));
    return;
  }
  env_.Log(Severity::kWarning,
           std::string(batch->status().message()) + "; asking the coordinator instead");
  parts_.reset();
  asked_ = LinkId::kNone;
}

void Loader::Store(const Download::Transfer& transfer) {
  const uint32_t array = transfer.extent.array();
  const std::span<const float> floats(transfer.data.floats(), transfer.data.size() / sizeof(float));
  if (array >= kFirstSectionArray) {
    const uint32_t section = array - kFirstSectionArray;
    const Section& stored = sections_[section];
    const bool updated = std::cmp_less(stored.tensor, source_.updates_size()) &&
                         source_.updates(static_cast<int>(stored.tensor)) > 0;
    return shard_.tables()[section / kSectionsPerTable]->Load(section % kSectionsPerTable, stored,
                                                              floats, updated);
  }
  float* into = array == kCarriedArray    ? carried_.floats() + transfer.extent.begin()
                : array == kOwnStateArray ? own_state_.floats() + transfer.extent.begin()
                                          : shard_.arrays()[array].floats() +
                                                (transfer.extent.begin() - shard_.range().begin);
  if (array == kOwnStateArray && shard_.declaration().replicated()) {
    return filter_.Copy(std::as_bytes(floats), reinterpret_cast<std::byte*>(into));
  }
  std::memcpy(into, floats.data(), floats.size_bytes());
}

}  // namespace paceline
