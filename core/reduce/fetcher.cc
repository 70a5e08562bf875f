#include "core/reduce/fetcher.h"

#include <algorithm>
#include <utility>

#include "core/checkpoint/download.h"
#include "core/runtime/work.h"

namespace paceline {

Fetcher::Fetcher(Environment& env, Fence fence, Holder& holder, std::vector<Source> sources,
                 RangeSet target)
    : env_(env),
      fence_(fence),
      holder_(holder),
      shard_(holder.shard()),
      sources_(std::move(sources)),
      target_(std::move(target)),
      copying_(env, Phase::kPull) {}

Slice Fetcher::Place(LinkId link, const pb::Extent& extent, size_t bytes) {
  const Transfer* transfer = Awaiting(link, extent, bytes);
  return transfer != nullptr ? transfer->place : Slice();
}

void Fetcher::OnLent(LinkId link, const pb::Extent& extent, Slice payload) {
  if (Transfer* transfer = Awaiting(link, extent, payload.size())) {
    transfer->arrived = std::move(payload);
  }
}

void Fetcher::Advance() {
  // A holder may still be prepared for a step that its last group never committed.
  const auto stands_still = [&] {
    return holder_.step() == Step{holder_.decision().step()} && !holder_.prepared();
  };
  while (batch_ ? Finish() : stands_still()) {
    if (holder_.behind() && Lacking().empty()) holder_.OnCaughtUp();
    const Need need = Due();
    if (need == Need::kNothing) return;
    Begin(need);
  }
}

std::optional<Slice> Fetcher::Gather(uint32_t array) {
  if (!wanted_) wanted_ = array;
  Advance();
  if (!std::exchange(has_gathered_, false)) return std::nullopt;
  const Slice whole = std::exchange(gathered_, {});
  // An earlier trainer may have asked for another, and died.
  return std::exchange(wanted_, std::nullopt) == array ? whole : Gather(array);
}

// Every step gets one window, however short it is.
Fetcher::Need Fetcher::Due() const {
  if (!holder_.behind() && !shard_.stale().empty()) return Need::kWeights;
  if (wanted_ && !has_gathered_) return Need::kArray;
  const bool has_time = last_window_ != shard_.step() || !shard_.accumulator().complete();
  return has_time && !Lacking().empty() ? Need::kWindow : Need::kNothing;
}

// Frozen weights stay as they are, so a newcomer can take its time over those too.
RangeSet Fetcher::Lacking() const {
  RangeSet lacking = target_ - shard_.held();
  return lacking.empty() && holder_.behind() ? shard_.stale() & shard_.frozen() : lacking;
}

void Fetcher::Begin(Need need) {
  Batch& batch = batch_.emplace(Batch{need});
  if (need == Need::kArray) {
    gathered_ = env_.Allocate(shard_.range().bytes(), Sharing::kShared);
    return Borrow(*wanted_, shard_.range() - shard_.frozen(), gathered_);
  }
  batch.weights = shard_.stale();
  if (need == Need::kWindow) {
    last_window_ = shard_.step();
    const uint64_t blocks = env_.loop_bytes() / (kBlockFloats * sizeof(float));
    const RangeSet window = Lacking().First(std::max<uint64_t>(blocks / 2, 1) * kBlockFloats);
    batch.weights = batch.weights & window;
    batch.state = (window & target_) - shard_.held();
  }
  Borrow(0, batch.weights, shard_.arrays()[0]);
  for (uint32_t array = 1; array < shard_.arrays().size() && !batch.state.empty(); ++array) {
    Borrow(array, batch.state - shard_.frozen(), shard_.arrays()[array]);
  }
}

void Fetcher::Borrow(uint32_t array, RangeSet floats, const Slice& into) {
  const uint64_t first = shard_.range().begin;
  const auto take = [&](Dialer* source, const RangeSet& held) {
    for (const Range run : floats& held) {
      Transfer& transfer = batch_->transfers.emplace_back(
          Transfer{.source = source, .place = into.Floats({run.begin - first, run.end - first})});
      transfer.extent.set_step(shard_.step());
      transfer.extent.set_array(array);
      transfer.extent.set_begin(run.begin);
      transfer.extent.set_end(run.end);
      if (source == nullptr) transfer.arrived = shard_.At(array, run);
    }
    floats = floats - held;
  };
  take(nullptr, shard_.held());
  for (auto source = sources_.begin(); source != sources_.end() && !floats.empty(); ++source) {
    take(source->dialer, source->held);
  }
}

bool Fetcher::Finish() {
  std::vector<std::pair<Slice, Slice>> copies;
  uint64_t bytes = 0;
  bool whole = true;
  for (Transfer& transfer : batch_->transfers) {
    if (!transfer.arrived) {
      whole = false;
      if (std::exchange(transfer.asked, transfer.source->link()) == transfer.source->link())
        continue;
      pb::Message message = fence_.Stamp();
      *message.mutable_borrow() = transfer.extent;
      transfer.source->Send(message);
    } else if (transfer.arrived != transfer.place) {
      bytes += copies.emplace_back(*transfer.arrived, transfer.place).first.size();
    }
  }
  const auto copy = [copies] {
    for (const auto& [from, to] : copies) CopyBytes(from.bytes(), to.bytes().data());
  };
  if (!whole || !copying_.Await(bytes, copy)) return false;
  shard_.OnFetched(batch_->weights, batch_->state);
  has_gathered_ = has_gathered_ || batch_->need == Need::kArray;
  batch_.reset();
  return true;
}

Fetcher::Transfer* Fetcher::Awaiting(LinkId link, const pb::Extent& extent, size_t bytes) {
  if (!batch_) return nullptr;
  const auto transfer = std::ranges::find_if(batch_->transfers, [&](const Transfer& each) {
    return !each.arrived && each.source->Owns(link) && each.extent.step() == extent.step() &&
           each.extent.array() == extent.array() && RangeOf(each.extent) == RangeOf(extent) &&
           each.place.size() == bytes;
  });
  return transfer == batch_->transfers.end() ? nullptr : &*transfer;
}

}  // namespace paceline
