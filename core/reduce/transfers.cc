#include "core/reduce/transfers.h"

#include <algorithm>

#include "core/checkpoint/download.h"
#include "core/runtime/work.h"

namespace paceline {

void StartJoining(Environment& env, std::vector<Slice> pieces, Background<Slice>& task) {
  size_t bytes = 0;
  for (const Slice& piece : pieces) bytes += piece.size();
  task.Start(bytes, [pieces = std::move(pieces), whole = env.Allocate(bytes, Sharing::kShared)] {
    std::byte* out = whole.bytes().data();
    for (const Slice& piece : pieces) {
      CopyBytes(piece.bytes(), out);
      out += piece.size();
    }
    return Slice(whole);
  });
}

Transfers::Transfers(Environment& env, Fence fence, Shard& shard, std::span<const Source> sources,
                     pb::Extent when)
    : env_(env),
      fence_(fence),
      shard_(shard),
      sources_(sources),
      when_(std::move(when)),
      copying_(env, Phase::kPull) {}

void Transfers::Borrow(uint32_t array, RangeSet floats, const Slice& into) {
  const uint64_t first = shard_.range().begin;
  const auto add = [&](Dialer* source, Range run) -> Transfer& {
    return transfers_.emplace_back(
        Transfer{source, array, run, into.Floats({run.begin - first, run.end - first})});
  };
  for (const Range run : floats& shard_.held()) {
    for (const Floats& part : array == kGradientArray
                                  ? shard_.MeanIn(Step{when_.step()}, run)
                                  : std::vector<Floats>{{run, shard_.At(array, run)}}) {
      add(nullptr, part.range).arrived = part.values;
      floats = floats - part.range;
    }
  }
  for (auto source = sources_.begin(); source != sources_.end() && !floats.empty(); ++source) {
    for (const Range run : floats & source->held) add(source->dialer, run);
    floats = floats - source->held;
  }
}

void Transfers::BorrowOwnStates(std::span<const uint32_t> tensors) {
  for (const uint32_t tensor : tensors) {
    const Range floats = shard_.layout().tensors()[tensor];
    const auto source = std::ranges::find_if(
        sources_, [&](const Source& each) { return each.held.Contains(floats); });
    const bool is_here = shard_.own_states().Has(tensor) || shard_.held().Contains(floats) ||
                         source == sources_.end();
    transfers_.push_back({is_here ? nullptr : source->dialer, kOwnStateArray, floats});
  }
}

Slice Transfers::Place(LinkId link, const pb::Extent& extent, size_t bytes) {
  Transfer* transfer = Awaiting(link, extent, bytes);
  if (transfer == nullptr) return {};
  return transfer->array == kOwnStateArray ? env_.Allocate(bytes, Sharing::kPrivate)
                                           : transfer->place;
}

void Transfers::OnLent(LinkId link, const pb::Extent& extent, Slice payload) {
  if (Transfer* transfer = Awaiting(link, extent, payload.size())) {
    transfer->arrived = std::move(payload);
  }
}

bool Transfers::Finish() {
  std::vector<std::pair<Slice, Slice>> copies;
  uint64_t bytes = 0;
  bool whole = true;
  for (Transfer& transfer : transfers_) {
    if (!transfer.arrived) Ask(transfer);
    whole = whole && transfer.arrived;
    if (whole && !transfer.place.empty() && transfer.arrived != transfer.place) {
      bytes += copies.emplace_back(*transfer.arrived, transfer.place).first.size();
    }
  }
  const auto copy = [copies] {
    for (const auto& [from, to] : copies) CopyBytes(from.bytes(), to.bytes().data());
  };
  return whole && copying_.Await(bytes, copy);
}

std::vector<std::pair<uint32_t, Slice>> Transfers::OwnStates() const {
  std::vector<std::pair<uint32_t, Slice>> records;
  for (const Transfer& transfer : transfers_) {
    if (transfer.array != kOwnStateArray) continue;
    records.emplace_back(shard_.layout().SegmentsIn(transfer.floats)[0].tensor, *transfer.arrived);
  }
  return records;
}

void Transfers::Ask(Transfer& transfer) {
  if (transfer.source == nullptr) {
    const auto found = shard_.own_states().Find(shard_.layout().OwnTensorsIn(transfer.floats));
    if (found) transfer.arrived = found->front();
    return;
  }
  if (std::exchange(transfer.asked, transfer.source->link()) == transfer.source->link()) return;
  pb::Message message = fence_.Stamp();
  pb::Extent& extent = *message.mutable_borrow() = when_;
  extent.set_array(transfer.array);
  extent.set_begin(transfer.floats.begin);
  extent.set_end(transfer.floats.end);
  transfer.source->Send(message);
}

Transfers::Transfer* Transfers::Awaiting(LinkId link, const pb::Extent& extent, size_t bytes) {
  const Range part = RangeOf(extent);
  if (extent.step() != when_.step() || extent.call() != when_.call() || part.begin >= part.end) {
    return nullptr;
  }
  const auto found = std::ranges::find_if(transfers_, [&](const Transfer& each) {
    return !each.arrived && each.source != nullptr && each.source->Owns(link) &&
           each.array == extent.array() &&
           (each.array == kOwnStateArray ? each.floats == part
                                         : each.floats.Contains(part) && part.bytes() == bytes);
  });
  if (found == transfers_.end()) return nullptr;
  Transfer* transfer = &*found;
  if (transfer->floats == part) return transfer;
  const Transfer whole = *transfer;
  const auto narrowed = [&](Range floats) {
    Transfer narrow = whole;
    narrow.floats = floats;
    narrow.place =
        whole.place.Floats({floats.begin - whole.floats.begin, floats.end - whole.floats.begin});
    return narrow;
  };
  *transfer = narrowed(part);
  for (const Range rest : whole.floats - RangeSet(part)) transfers_.push_back(narrowed(rest));
  return transfer;
}

}  // namespace paceline
