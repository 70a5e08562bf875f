#include "core/reduce/donor.h"

#include "core/checkpoint/download.h"
#include "core/model/declaration.h"

namespace paceline {

void Donor::OnMessage(LinkId link, const pb::Message& message) {
  if (message.has_greeting()) {
    if (message.greeting().wants_snapshot()) newcomers_.insert(link);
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
  if (holder_.decision().step() > start_) return snapshot_.reset();
  Shard& shard = holder_.shard();
  if (newcomers_.empty() || !holder_.loaded() || shard.step() < start_) return;
  if (!snapshot_) {
    std::optional<Slice> own_state = holder_.optimizer().State();
    if (!own_state) return;
    snapshot_.emplace(env_, shard,
                      SnapshotScope{IsDivisible(shard.declaration()) ? Range() : shard.range()},
                      *std::move(own_state));
  }
  if (!snapshot_->Complete()) return;
  pb::Message message = fence_.Stamp();
  *message.mutable_snapshot() = snapshot_->snapshot();
  for (const LinkId link : std::exchange(newcomers_, {})) env_.Send(link, message);
}

bool Donor::Lend(LinkId link, const pb::Extent& extent) {
  const Shard& shard = holder_.shard();
  if (extent.step() < holder_.decision().step()) return true;
  if (holder_.step() != Step{extent.step()}) return false;
  const Range floats = RangeOf(extent);
  if (extent.array() < shard.arrays().size() && floats.begin < floats.end &&
      shard.held().Contains(floats)) {
    pb::Message message = fence_.Stamp();
    *message.mutable_lent() = extent;
    env_.Send(link, message, shard.At(extent.array(), floats));
  }
  return true;
}

}  // namespace paceline
