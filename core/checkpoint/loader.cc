#include "core/checkpoint/loader.h"

#include <algorithm>
#include <cstring>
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

}  // namespace

Loader::Loader(Environment& env, Shard& shard, const pb::Snapshot& source, size_t loaders)
    : shard_(shard),
      source_(PartFor(shard, source)),
      sections_(Sections(shard.declaration(), source.arrays())),
      download_(shard.step(),
                Contents(shard.declaration(), source_, shard.range() - shard.stale(), shard.held()),
                WindowExtents(loaders),
                shard.share().in_worker ? 0 : shard.share().tables.value_or(0),
                shard.share().in_worker ? std::nullopt : shard.share().tables),
      carried_(AllocateCarried(env, CarriedFloats(source_.carried_bytes()) * sizeof(float))),
      own_state_(
          env.Allocate(FloatsFor(source_.own_state_bytes()) * sizeof(float), Sharing::kShared)) {
  shard.batches() = BatchSet(source);
  std::copy_n(source.updates().begin(),
              std::min<size_t>(source.updates_size(), shard.updates().size()),
              shard.updates().begin());
}

bool Loader::Advance(Dialer& source, Fence fence) {
  for (; download_.front() != nullptr; download_.Pop()) Store(*download_.front());
  if (!download_.array()) {
    std::vector<Slice> states = UnpackCarried(carried_, source_.carried_bytes());
    states.resize(shard_.carried().size());
    shard_.carried() = std::move(states);
    return true;
  }
  if (!source.answered()) return false;
  std::vector<pb::Extent> wanted;
  if (std::exchange(asked_, source.link()) != source.link()) wanted = download_.Awaited();
  while (auto request = download_.NextRequest()) wanted.push_back(*std::move(request));
  for (pb::Extent& extent : wanted) {
    pb::Message message = fence.Stamp();
    *message.mutable_fetch() = std::move(extent);
    source.Send(message);
  }
  return false;
}

void Loader::Store(const Download::Transfer& transfer) {
  const uint32_t array = transfer.extent.array();
  const std::span<const float> floats(transfer.data.floats(), transfer.data.size() / sizeof(float));
  if (array >= kFirstSectionArray) {
    const uint32_t section = array - kFirstSectionArray;
    const Section& stored = sections_[section];
    return shard_.tables()[section / kSectionsPerTable]->Load(
        section % kSectionsPerTable, stored, floats, shard_.updates()[stored.tensor] > 0);
  }
  float* into = array == kCarriedArray    ? carried_.floats() + transfer.extent.begin()
                : array == kOwnStateArray ? own_state_.floats() + transfer.extent.begin()
                                          : shard_.arrays()[array].floats() +
                                                (transfer.extent.begin() - shard_.range().begin);
  std::memcpy(into, floats.data(), floats.size_bytes());
}

}  // namespace paceline
