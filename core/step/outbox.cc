#include "core/step/outbox.h"

#include <algorithm>
#include <utility>

#include "core/step/tally.h"

namespace paceline {

Outbox::Outbox(Environment& env, const pb::Plan& plan)
    : env_(env),
      row_format_(plan.declaration()),
      places_(TablePlaces(plan)),
      holders_(std::max(plan.servers_size(), 1)),
      sharing_(SharingFor(plan.spec())),
      pool_(env, sharing_) {}

void Outbox::Offer(Stream& stream, Step step, const Slice& dense, Range bucket) {
  if (bucket.empty()) return;
  if (stream.number == 0) stream.number = ++numbers_;
  stream.buckets.push_back(bucket);
  entries_.push_back({step, stream.number, dense, bucket});
}

void Outbox::Add(pb::Push push, Slice dense, std::span<const RowList> rows, Stream stream) {
  const Step step{push.step()};
  push.set_streamed(Complete(stream, step, dense));
  push.set_number(push.streamed() ? stream.number : ++numbers_);
  Entry entry{.step = step, .number = push.number(), .dense = std::move(dense)};
  entry.push = std::move(push);
  entry.rows = row_format_.Split(rows, places_, holders_, pool_);
  entries_.push_back(std::move(entry));
}

bool Outbox::Complete(Stream& stream, Step step, const Slice& dense) {
  std::vector<Range> sent = stream.buckets;
  std::ranges::sort(sent, {}, &Range::begin);
  const auto overlap = [](Range a, Range b) { return a.end > b.begin; };
  if (sent.empty() || std::ranges::adjacent_find(sent, overlap) != sent.end()) return false;
  uint64_t end = 0;
  for (const Range bucket : sent) {
    Offer(stream, step, dense, {std::exchange(end, bucket.end), bucket.begin});
  }
  Offer(stream, step, dense, {end, dense.size() / sizeof(float)});
  return true;
}

bool Outbox::Has(Step step, MicroBatch micro_batch) const {
  return std::ranges::any_of(entries_, [&](const Entry& entry) {
    return entry.step == step && entry.bucket.empty() &&
           Covered(entry.push).Contains({micro_batch, micro_batch + 1});
  });
}

void Outbox::DropThrough(Step step) {
  if (entries_.empty() || entries_.front().step > step) return;
  for (; !entries_.empty() && entries_.front().step <= step; entries_.pop_front()) ++dropped_;
  pool_.Trim();
}

void Outbox::Abandon() {
  dropped_ += std::exchange(entries_, {}).size();
  pool_ = BufferPool(env_, sharing_);
}

void Outbox::Deliver(Dialer& shard, Fence fence, Route& route) {
  if (!shard.open()) return;
  if (std::exchange(route.link, shard.link()) != shard.link()) route.sent = 0;
  for (route.sent = std::max(route.sent, dropped_); route.sent < dropped_ + entries_.size();) {
    const Entry& entry = entries_[route.sent++ - dropped_];
    // Shared memory is there as soon as it is named, so nothing is gained by naming it early.
    const bool streams = !env_.SharesMemory(shard.link());
    if (entry.bucket.empty()) {
      SendPush(entry, shard, fence, route, streams && entry.push.streamed());
    } else if (const Range part = entry.bucket.Intersect(route.dense); streams && !part.empty()) {
      pb::Message message = fence.Stamp();
      message.mutable_part()->set_step(entry.step);
      message.mutable_part()->set_number(entry.number);
      message.mutable_part()->set_begin(part.begin);
      shard.Send(message, entry.dense.Floats(part));
    }
  }
}

void Outbox::SendPush(const Entry& entry, Dialer& shard, Fence fence, const Route& route,
                      bool streamed) {
  const PackedRows* rows = route.rows ? &entry.rows[*route.rows] : nullptr;
  const bool has_rows = rows != nullptr && !rows->payload.empty();
  pb::Message message = fence.Stamp();
  if (has_rows) {
    message.mutable_part()->set_step(entry.step);
    message.mutable_part()->set_number(entry.number);
    *message.mutable_part()->mutable_rows() = rows->counts;
    shard.Send(message, rows->payload);
  }
  pb::Push& push = *message.mutable_push() = entry.push;
  push.set_streamed(streamed);
  push.set_has_rows(has_rows);
  for (pb::Piece& piece : *push.mutable_pieces()) {
    if (!route.carried) piece.mutable_outcome()->clear_data();
  }
  shard.Send(message, streamed ? Slice() : entry.dense.Floats(route.dense));
}

}  // namespace paceline
