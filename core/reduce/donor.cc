#include "core/reduce/donor.h"

#include <algorithm>

#include "core/checkpoint/download.h"
#include "core/model/declaration.h"

namespace paceline {

void Donor::OnMessage(LinkId link, const pb::Message& message) {
  if (message.has_greeting()) {
    const pb::Greeting& greeting = message.greeting();
    if (greeting.wants_snapshot()) {
      newcomers_.insert(link);
      readers_.try_emplace(greeting.rank(), false);
    } else if (greeting.has_state()) {
      readers_[greeting.rank()] = true;
    }
    pb::Message reply = fence_.Stamp();
    reply.mutable_greeting();
    env_.Send(link, reply);
  } else if (message.has_fetch() && snapshot_ && snapshot_->whole()) {
    snapshot_->Serve(link, fence_, message.fetch());
  } else if (message.has_borrow()) {
    requests_.emplace_back(link, message.borrow());
  }
}

void Donor::OnClosed(LinkId link) {
  newcomers_.erase(link);
  std::erase_if(requests_, [&](const auto& request) { return request.first == link; });
}

void Donor::Advance() {
  ServeNewcomers();
  std::erase_if(requests_,
                [&](const auto& request) { return Lend(request.first, request.second); });
}

// Flat arrays that can be borrowed later are left out.
void Donor::ServeNewcomers() {
  if (holder_.decision().step() > start_) {
    const auto has_finished = [](const auto& reader) { return reader.second; };
    if (snapshot_ && std::ranges::all_of(readers_, has_finished)) snapshot_.reset();
    return;
  }
  Shard& shard = holder_.shard();
  if (newcomers_.empty() || !holder_.loaded() || shard.step() < start_) return;
  if (!snapshot_) {
    std::optional<Slice> own_state = holder_.optimizer().State();
    if (!own_state) return;
    snapshot_.emplace(env_, shard,
                      SnapshotScope{CanCatchUp(shard.declaration()) ? Range() : shard.range()},
                      std::vector{*std::move(own_state)});
  }
  if (!snapshot_->Complete()) return;
  pb::Message message = fence_.Stamp();
  *message.mutable_snapshot() = snapshot_->snapshot();
  for (const LinkId link : std::exchange(newcomers_, {})) env_.Send(link, message);
}

bool Donor::Lend(LinkId link, const pb::Extent& extent) {
  Shard& shard = holder_.shard();
  const Step step{extent.step()};
  const bool is_settled = holder_.step() == step;
  if (extent.has_call()) {
    if (!holder_.loaded() || !(is_settled || shard.HasMade(step, extent.call()))) return false;
  } else {
    if (step < holder_.decision().step()) return true;
    if (!is_settled) return false;
  }

  const auto send = [&](Range floats, const Slice& values) {
    pb::Message message = fence_.Stamp();
    pb::Extent& lent = *message.mutable_lent() = extent;
    lent.set_begin(floats.begin);
    lent.set_end(floats.end);
    env_.Send(link, message, values);
  };
  const Range floats = RangeOf(extent);
  if (floats.begin >= floats.end || !shard.held().Contains(floats)) return true;
  if (extent.array() == kGradientArray) {
    RangeSet lacking = floats;
    for (const Floats& part : shard.MeanIn(step, floats)) {
      send(part.range, part.values);
      lacking = lacking - part.range;
    }
    // Nobody has a use for the gradient of a step that was loaded from a checkpoint.
    if (extent.has_call()) return true;
    for (const Range run : lacking) send(run, HeapSlice(run.bytes()));
  } else if (extent.array() == kOwnStateArray) {
    const auto records = shard.own_states().Find(shard.layout().OwnTensorsIn(floats));
    if (!records) return false;
    if (records->size() == 1) send(floats, records->front());
  } else if (extent.array() < shard.arrays().size()) {
    send(floats, shard.At(extent.array(), floats));
  }
  return true;
}

}  // namespace paceline
