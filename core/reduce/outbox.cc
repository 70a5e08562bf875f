#include "core/reduce/outbox.h"

#include <algorithm>
#include <string>
#include <utility>

namespace paceline {
namespace {

// Even a subtree of all micro-batches then fits a message.
constexpr size_t kMaxInlineCarriedBytes = 1024;
constexpr uint64_t kPiecesOfALoop = 8;

}  // namespace

Outbox::Outbox(Environment& env, const pb::Plan& plan)
    : Outbox(env, plan, Range{0, Layout(plan.declaration()).floats()}) {
  is_source_ = true;
}

Outbox::Outbox(Environment& env, const pb::Plan& plan, Stripes chunk)
    : env_(env),
      layout_(plan.declaration()),
      chunk_(std::move(chunk)),
      row_format_(plan.declaration()),
      places_(TablePlaces(plan)),
      holders_(std::max(plan.servers_size(), 1)),
      pool_(env, SharingFor(plan.spec())),
      narrowed_(env, Sharing::kPrivate),
      narrowing_task_(env, Phase::kPush) {
  if (plan.spec().gradients() == pb::GRADIENT_FORMAT_BF16) codec_.emplace(plan.declaration());
}

void Outbox::Offer(Stream& stream, const Draft& draft) {
  RangeSet floats = draft.present - stream.offered;
  if (floats.empty()) return;
  if (stream.number == 0) stream.number = ++numbers_;
  stream.offered |= floats;
  entries_[++added_] = {
      draft.step, stream.number, draft.dense, std::move(floats), draft.claim.results() > 1,
      draft.claim};
}

void Outbox::Add(Gradient gradient, std::span<const RowList> rows, const Stream& stream) {
  pb::Push& push = gradient.push;
  const Step step{push.step()};
  push.set_number(stream.number != 0 ? stream.number : ++numbers_);
  push.clear_streamed();  // A relay's has come in its own way.
  Entry entry{.step = step,
              .number = push.number(),
              .dense = std::move(gradient.dense),
              .is_sum = push.results_size() > 1,
              .offered = stream.offered,
              .carried = std::move(gradient.carried)};
  if (!entry.dense.empty()) entry.floats = chunk_.floats - (Needless(push) | stream.offered);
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

void Outbox::Deliver(LinkId link, Fence fence, Route& route) {
  CollectNarrowed();
  if (link == LinkId::kNone) return;
  if (std::exchange(route.link, link) != link) route.sent = route.position = 0;
  if (route.sent < abandoned_) {
    route.sent = abandoned_;
    route.position = 0;
  }
  if (route.position > 0 && !entries_.contains(route.sent + 1)) route.position = 0;
  for (auto next = entries_.upper_bound(route.sent); next != entries_.end(); ++next) {
    auto& [place, entry] = *next;
    route.sent = place - 1;
    if (!(env_.SharesMemory(link) ? Share(place, entry, fence, route)
                                  : Copy(place, entry, fence, route))) {
      return;
    }
    route.sent = place;
    route.position = 0;
  }
}

// Every message lends the whole chunk. A draft's only says which floats of it are final.
bool Outbox::Share(uint64_t place, Entry& entry, Fence fence, Route& route) {
  const Slice shared = entry.dense.empty() ? Slice() : chunk_.In(entry.dense, route.dense.span);
  if (entry.claim) {
    for (const Range bucket : entry.floats& route.dense.floats) {
      pb::Message message = BucketMessage(entry, bucket, fence, route);
      message.mutable_part()->set_end(bucket.end);
      env_.Send(route.link, message, shared);
    }
    return true;
  }
  if (codec_ && is_source_ && !entry.is_sum && !shared.empty()) {
    for (const Range run : route.dense.floats - Range{0, route.position}) {
      if (!Narrow(place, entry, run, /*packs=*/false)) return false;
      route.position = run.end;
    }
  }
  env_.Send(route.link, PushMessage(entry, fence, route), shared);
  return true;
}

bool Outbox::Copy(uint64_t place, Entry& entry, Fence fence, Route& route) {
  const RangeSet floats = entry.floats & route.dense.floats;
  const bool in_buckets = entry.claim || (!entry.dense.empty() && floats != route.dense.span);
  const bool narrows = codec_ && !entry.is_sum;
  // A holder sums a draft's piece while the next is on the wire, and before it leaves the cache.
  const uint64_t most =
      entry.claim ? std::max(env_.loop_bytes() / kPiecesOfALoop / sizeof(float), kBlockFloats)
                  : floats.size();
  for (RangeSet rest; !(rest = floats - Range{0, route.position}).empty();) {
    const Range run = *rest.First(most).begin();
    const std::optional<Slice> payload =
        narrows ? Narrow(place, entry, run, /*packs=*/true) : chunk_.In(entry.dense, run);
    if (!payload) return false;
    pb::Message message =
        in_buckets ? BucketMessage(entry, run, fence, route) : PushMessage(entry, fence, route);
    if (narrows) message.set_narrowed_floats(run.size());
    env_.Send(route.link, message, *payload);
    if (!in_buckets) return true;
    route.position = run.end;
  }
  if (entry.claim) return true;

  pb::Message message = PushMessage(entry, fence, route);
  message.mutable_push()->set_streamed(in_buckets);
  message.mutable_push()->set_streamed_floats(floats.size() +
                                              (entry.offered & route.dense.floats).size());
  env_.Send(route.link, message);
  return true;
}

pb::Message Outbox::StampFor(Fence fence, const Route& route) {
  pb::Message message = fence.Stamp();
  message.set_for_relay(route.for_relay);
  return message;
}

pb::Message Outbox::BucketMessage(const Entry& entry, Range bucket, Fence fence,
                                  const Route& route) {
  pb::Message message = StampFor(fence, route);
  pb::Part& part = *message.mutable_part();
  part.set_step(entry.step);
  part.set_number(entry.number);
  part.set_begin(bucket.begin);
  if (entry.claim) *part.mutable_claim() = *entry.claim;
  return message;
}

pb::Message Outbox::PushMessage(const Entry& entry, Fence fence, const Route& route) {
  const PackedRows* rows = route.rows ? &entry.rows[*route.rows] : nullptr;
  const bool has_rows = rows != nullptr && !rows->payload.empty();
  if (has_rows) {
    pb::Message message = BucketMessage(entry, {}, fence, route);
    *message.mutable_part()->mutable_rows() = rows->counts;
    env_.Send(route.link, message, rows->payload);
  }
  for (const auto& [result, state] : entry.carried) {
    if (!route.carried) break;
    pb::Message message = BucketMessage(entry, {}, fence, route);
    message.mutable_part()->set_carried(result);
    env_.Send(route.link, message, state);
  }

  pb::Message message = StampFor(fence, route);
  pb::Push& push = *message.mutable_push() = entry.push;
  push.set_has_rows(has_rows);
  push.set_carried_parts(route.carried ? entry.carried.size() : 0);
  if (!route.carried) {
    push.clear_records();
    for (pb::MicroBatchResult& result : *push.mutable_results()) {
      result.mutable_outcome()->clear_data();
    }
  }
  return message;
}

std::optional<Slice> Outbox::Narrow(uint64_t place, Entry& entry, Range range, bool packs) {
  const Part part{range.begin, range.end, packs};
  if (!entry.narrowed.contains(part) && !narrowing_task_.busy()) {
    in_hand_ = {place, part};
    const Slice floats = chunk_.In(entry.dense, range);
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

void Outbox::Round(const Slice& dense) const {
  if (codec_ && is_source_) codec_->Round(chunk_.span, dense.floats());
}

}  // namespace paceline
