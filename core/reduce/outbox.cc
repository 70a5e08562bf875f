#include "core/reduce/outbox.h"

#include <algorithm>
#include <string>
#include <utility>

namespace paceline {
namespace {

// Even a subtree of all micro-batches then fits a message.
constexpr size_t kMaxInlineCarriedBytes = 1024;

}  // namespace

Outbox::Outbox(Environment& env, const pb::Plan& plan)
    : env_(env),
      layout_(plan.declaration()),
      row_format_(plan.declaration()),
      places_(TablePlaces(plan)),
      holders_(std::max(plan.servers_size(), 1)),
      pool_(env, SharingFor(plan.spec())),
      narrowed_(env, Sharing::kPrivate),
      narrowing_task_(env, Phase::kPush) {
  if (plan.spec().gradients() == pb::GRADIENT_FORMAT_BF16) codec_.emplace(plan.declaration());
}

void Outbox::Offer(Stream& stream, Step step, const Slice& dense, Range bucket) {
  if (bucket.empty()) return;
  if (stream.number == 0) stream.number = ++numbers_;
  stream.buckets.push_back(bucket);
  entries_[++added_] = {step, stream.number, dense, bucket};
}

void Outbox::Add(Gradient gradient, std::span<const RowList> rows, Stream stream) {
  pb::Push& push = gradient.push;
  const Step step{push.step()};
  std::optional<RangeSet> streamed = Complete(stream, gradient);
  push.set_streamed(streamed.has_value());
  push.set_number(push.streamed() ? stream.number : ++numbers_);
  Entry entry{.step = step,
              .number = push.number(),
              .dense = std::move(gradient.dense),
              .is_sum = push.results_size() > 1,
              .streamed = std::move(streamed).value_or(RangeSet()),
              .carried = std::move(gradient.carried)};
  for (int i = 0; i < push.results_size(); ++i) {
    pb::Outcome& outcome = *push.mutable_results(i)->mutable_outcome();
    if (outcome.data().size() <= kMaxInlineCarriedBytes) continue;
    entry.carried[i] = HeapCopy(outcome.data());
    std::string().swap(*outcome.mutable_data());
  }
  for (uint64_t i = Covered(push).begin; i < Covered(push).end && push.batches() == 0; ++i) {
    covered_.emplace(step, i);
  }
  entry.push = std::move(push);
  entry.rows = row_format_.Split(rows, places_, holders_, pool_);
  entries_[++added_] = std::move(entry);
}

RangeSet Outbox::Needless(const pb::Push& push) const {
  if (!layout_.has_frozen()) return {};
  return layout_.Select([&](const Segment& segment) {
    const auto lacks = [&](const pb::MicroBatchResult& result) {
      return std::ranges::binary_search(result.outcome().absent(), segment.tensor);
    };
    return segment.starts_frozen &&
           (segment.kind == Segment::Kind::kFrozen || std::ranges::all_of(push.results(), lacks));
  });
}

std::optional<RangeSet> Outbox::Complete(Stream& stream, const Gradient& gradient) {
  RangeSet sent;
  uint64_t floats = 0;
  for (const Range bucket : stream.buckets) {
    sent.Add(bucket);
    floats += bucket.size();
  }
  if (sent.size() < floats) {  // Some overlap.
    stream = {};
    sent = {};
  }
  const RangeSet needless = Needless(gradient.push);
  if (gradient.dense.empty() || (sent.empty() && needless.empty())) return std::nullopt;
  if (stream.number == 0) stream.number = ++numbers_;
  const RangeSet rest = Range{0, layout_.floats()} - (needless | sent);
  for (const Range run : rest) {
    Offer(stream, Step{gradient.push.step()}, gradient.dense, run);
    Entry& bucket = entries_[added_];
    bucket.is_sum = gradient.push.results_size() > 1;
    // For DropIf().
    bucket.push.set_step(gradient.push.step());
    bucket.push.set_id(gradient.push.id());
  }
  return sent | rest;
}

bool Outbox::Has(Step step, MicroBatch micro_batch) const {
  return covered_.contains({step, micro_batch});
}

void Outbox::DropThrough(Step step) {
  if (std::exchange(dropped_through_, step) == step) return;
  std::erase_if(entries_, [&](const auto& entry) { return entry.second.step <= step; });
  covered_.erase(covered_.begin(), covered_.lower_bound({Next(step), 0}));
  pool_.Trim();
  narrowed_.Trim();
}

void Outbox::DropIf(const std::function<bool(const pb::Push&)>& is_over) {
  std::erase_if(entries_, [&](const auto& entry) { return is_over(entry.second.push); });
  pool_.Trim();
}

void Outbox::Abandon() {
  abandoned_ = added_;
  covered_.clear();
}

void Outbox::Release() {
  Abandon();
  entries_.clear();
}

void Outbox::Deliver(Dialer& holder, Fence fence, Route& route) {
  CollectNarrowed();
  if (!holder.open()) return;
  if (std::exchange(route.link, holder.link()) != holder.link()) route.sent = 0;
  route.sent = std::max(route.sent, abandoned_);
  for (auto next = entries_.upper_bound(route.sent); next != entries_.end(); ++next) {
    if (!Send(next->first, next->second, holder, fence, route)) return;
    route.sent = next->first;
  }
}

bool Outbox::Send(uint64_t place, Entry& entry, Dialer& holder, Fence fence, const Route& route) {
  // Shared memory is there as soon as it is named, so nothing is gained by naming it early.
  const bool copies = !env_.SharesMemory(holder.link());
  const bool is_bucket = !entry.bucket.empty();
  const bool streamed = copies && entry.push.streamed();
  Range range = is_bucket ? entry.bucket.Intersect(route.dense) : route.dense;
  if (is_bucket && (!copies || range.empty())) return true;
  if (streamed || entry.dense.empty()) range = {};

  pb::Message message = fence.Stamp();
  std::optional<Slice> payload = entry.dense.Floats(range);
  if (codec_ && !entry.is_sum && !range.empty()) {
    payload = Narrow(place, entry, range, /*packs=*/copies);
    if (!payload) return false;
    if (copies) message.set_narrowed_floats(range.size());
  }
  if (is_bucket) {
    message.mutable_part()->set_step(entry.step);
    message.mutable_part()->set_number(entry.number);
    message.mutable_part()->set_begin(range.begin);
  } else {
    *message.mutable_push() = SendParts(entry, holder, fence, route);
    message.mutable_push()->set_streamed(streamed);
    if (streamed)
      message.mutable_push()->set_streamed_floats((entry.streamed & route.dense).size());
  }
  holder.Send(message, range.empty() ? Slice() : *std::move(payload));
  return true;
}

pb::Push Outbox::SendParts(const Entry& entry, Dialer& holder, Fence fence, const Route& route) {
  const PackedRows* rows = route.rows ? &entry.rows[*route.rows] : nullptr;
  const bool has_rows = rows != nullptr && !rows->payload.empty();
  pb::Message message = fence.Stamp();
  if (has_rows) {
    message.mutable_part()->set_step(entry.step);
    message.mutable_part()->set_number(entry.number);
    *message.mutable_part()->mutable_rows() = rows->counts;
    holder.Send(message, rows->payload);
  }
  for (const auto& [result, state] : entry.carried) {
    if (!route.carried) break;
    pb::Part& part = *message.mutable_part() = pb::Part();
    part.set_step(entry.step);
    part.set_number(entry.number);
    part.set_carried(result);
    holder.Send(message, state);
  }
  pb::Push push = entry.push;
  push.set_has_rows(has_rows);
  if (route.carried) {
    push.set_carried_parts(entry.carried.size());
  } else {
    push.clear_records();
    for (pb::MicroBatchResult& result : *push.mutable_results())
      result.mutable_outcome()->clear_data();
  }
  return push;
}

std::optional<Slice> Outbox::Narrow(uint64_t place, Entry& entry, Range range, bool packs) {
  const Part part{range.begin, range.end, packs};
  if (!entry.narrowed.contains(part) && !narrowing_task_.busy()) {
    in_hand_ = {place, part};
    const Slice floats = entry.dense.Floats(range);
    const Slice payload = packs ? narrowed_.Lend(codec_->PackedBytes(range)) : floats;
    narrowing_task_.Start(range.bytes(), [this, range, packs, floats, payload] {
      if (packs) codec_->Pack(range, floats.floats(), payload.bytes().data());
      if (!packs) codec_->Round(range, floats.floats());
      return Slice(payload);
    });
    CollectNarrowed();
  }
  auto ready = entry.narrowed.extract(part);
  return ready ? std::optional(std::move(ready.mapped())) : std::nullopt;
}

void Outbox::CollectNarrowed() {
  std::optional<Slice> payload = narrowing_task_.Take();
  if (!payload) return;
  const auto entry = entries_.find(in_hand_.first);
  if (entry != entries_.end()) entry->second.narrowed[in_hand_.second] = *std::move(payload);
}

void Outbox::Round(const Slice& dense, Range range) const {
  if (codec_) codec_->Round(range, dense.floats() + range.begin);
}

}  // namespace paceline
