#include "core/worker/local_model.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "core/commit/decision.h"
#include "core/model/mode.h"
#include "core/runtime/work.h"
#include "core/state/buffers.h"

namespace paceline {
namespace {

using Kind = Segment::Kind;

// A job of one micro-batch that never ends, and steps by the trainer's optimizer.
pb::Plan PlanForOne(pb::Plan plan) {
  plan.mutable_declaration()->clear_outer();
  plan.mutable_declaration()->clear_steps();
  plan.mutable_spec()->set_micro_batches(1);
  return plan;
}

void CopyFloats(const float* from, Range range, float* to) {
  CopyBytes(std::as_bytes(std::span(from + range.begin, range.size())),
            reinterpret_cast<std::byte*>(to + range.begin));
}

// The floats in `range` of an array that is in parts.
void CopyFromParts(std::span<const Slice> parts, Range range, float* to) {
  Range part;
  for (const Slice& slice : parts) {
    part = {part.end, part.end + slice.size() / sizeof(float)};
    const Range common = part.Intersect(range);
    if (common.empty()) continue;
    CopyFloats(slice.floats(), {common.begin - part.begin, common.end - part.begin},
               to + part.begin);
  }
}

// Takes up to so many bytes off the front.
Slice TakeBytes(Slice& rest, uint64_t bytes) {
  const Slice taken = rest.Sub(0, std::min(bytes, rest.size()));
  rest = rest.Sub(taken.size(), rest.size() - taken.size());
  return taken;
}

pb::InnerState TakeHead(Slice& packed) {
  uint64_t bytes = 0;
  TakeBytes(packed, sizeof bytes).text().copy(reinterpret_cast<char*>(&bytes), sizeof bytes);
  pb::InnerState head;
  head.ParseFromString(std::string(TakeBytes(packed, bytes).text()));
  return head;
}

}  // namespace

void LocalModel::ForEach(Segment::Kind kind, const auto& visit) const {
  for (const Segment& segment : shard_.layout().segments()) {
    if (segment.kind != kind) continue;
    ForEachStride(segment.floats, [&](Range stride) { visit(segment, stride); });
  }
}

LocalModel::LocalModel(Environment& env, const pb::Plan& plan)
    : keeps_buffers_(IsAsynchronous(plan.spec())),
      remembers_(StepsLocally(plan.spec())),
      shard_(env, PlanForOne(plan),
             {.floats = {0, Layout(plan.declaration()).floats()}, .in_worker = true}, Step{}),
      // Neither costs anything unless it is used.
      anchor_(env.Allocate(shard_.range().bytes(), Sharing::kPrivate)),
      scratch_(env.Allocate(shard_.range().bytes(), Sharing::kPrivate)) {}

void LocalModel::Reset() {
  if (std::exchange(has_weights_, false)) Unpack({});
}

void LocalModel::Adopt(std::span<const Slice> job) {
  if (remembers_) Remember(job);
  const bool keeps = keeps_buffers_ && has_weights_;
  has_weights_ = true;
  uint64_t begin = 0;
  ForEach(Kind::kBuffer, [&](const Segment& segment, Range floats) {
    if (!keeps || segment.shared) return;
    CopyFromParts(job, {std::exchange(begin, floats.end), floats.begin}, weights().floats());
  });
  CopyFromParts(job, {begin, shard_.range().end}, weights().floats());
}

void LocalModel::StoreChange(float* out) const {
  const float* own = weights().floats();
  const float* anchor = anchor_.floats();
  ForEach(Kind::kTrained, [&](const Segment&, Range floats) {
    for (uint64_t i = floats.begin; i < floats.end; ++i) out[i] = anchor[i] - own[i];
  });
  ForEach(Kind::kBuffer, [&](const Segment&, Range floats) { CopyFloats(own, floats, out); });
}

void LocalModel::MoveTowards(std::span<const Slice> job, float rate, float* out) {
  Remember(job);
  float* own = weights().floats();
  const float* centre = anchor_.floats();
  bool finite = true;
  ForEach(Kind::kTrained, [&](const Segment&, Range floats) {
    for (uint64_t i = floats.begin; i < floats.end; ++i) {
      out[i] = rate * (centre[i] - own[i]);
      own[i] += out[i];
      finite = finite && std::isfinite(out[i]);
    }
  });
  ForEach(Kind::kBuffer, [&](const Segment& segment, Range floats) {
    const std::array<kernels::Term, 2> both = {
        {{0, 1, own + floats.begin}, {1, 1, centre + floats.begin}}};
    MergeBuffer(segment, std::span(both).first(segment.shared ? 2 : 1),
                {out + floats.begin, floats.size()});
    CopyFloats(out, floats, own);
  });
  if (finite) return;
  Reset();
  Adopt(job);
}

LocalModel::Stepped LocalModel::Learn(const pb::Outcome& outcome, const Slice& gradient,
                                      float rho) {
  if (rho != 0) {
    float* pulled = scratch_.floats();
    const float* own = weights().floats();
    const float* centre = anchor_.floats();
    CopyFloats(gradient.floats(), shard_.range(), pulled);
    ForEach(Kind::kTrained, [&](const Segment&, Range floats) {
      for (uint64_t i = floats.begin; i < floats.end; ++i) pulled[i] += rho * (own[i] - centre[i]);
    });
  }
  const Slice& mean = rho != 0 ? scratch_ : gradient;
  Stepped stepped{Weigh(outcome, mean)};
  if (!stepped.decision.skip()) carried_ = outcome.data();
  stepped.rest = shard_.ApplyNow({stepped.decision, {{{shard_.range(), mean}}}}).rest;
  return stepped;
}

void LocalModel::Observe(const pb::Outcome& outcome, const Slice& gradient) {
  const std::span segments = shard_.layout().segments();
  const bool has_buffers = std::ranges::count(segments, Kind::kBuffer, &Segment::kind) > 0;
  if (outcome.data().empty() && carried_.empty() && !has_buffers) return;
  if (!Weigh(outcome, gradient).skip()) {
    carried_ = outcome.data();
    for (const Segment& segment : segments) {
      if (segment.kind != Kind::kBuffer || !shard_.accumulator().HasGradient(segment.tensor))
        continue;
      CopyFloats(gradient.floats(), segment.floats, weights().floats());
    }
  }
  shard_.AccumulateOnly(shard_.range());
}

size_t LocalModel::PackedBytes(const Slice& own_state) const {
  return PackHead(own_state).size() + (shard_.arrays().size() - 1) * weights().size() +
         own_state.size();
}

// The head's size, the head, the arrays, and a trainer's own state.
void LocalModel::Pack(const Slice& own_state, const Slice& packed) const {
  std::byte* out = packed.bytes().data();
  const auto append = [&](const Slice& part) {
    CopyBytes(part.bytes(), out);
    out += part.size();
  };
  append(HeapCopy(PackHead(own_state)));
  std::ranges::for_each(std::span(shard_.arrays()).subspan(1), append);
  append(own_state);
}

void LocalModel::Unpack(const Slice& packed) {
  Slice rest = packed;
  pb::InnerState head = TakeHead(rest);
  head.mutable_updates()->Resize(static_cast<int>(shard_.updates().size()), 0);
  std::ranges::copy(head.updates(), shard_.updates().begin());
  carried_ = head.carried();
  for (const Slice& array : std::span(shard_.arrays()).subspan(1)) {
    if (!remembers_) break;
    const Slice given = TakeBytes(rest, array.size());
    CopyBytes(given.bytes(), array.bytes().data());
    ForEachStride({given.size() / sizeof(float), shard_.range().size()}, [&](Range stride) {
      std::fill_n(array.floats() + stride.begin, stride.size(), 0);
    });
  }
}

Slice LocalModel::OwnStateIn(const Slice& packed) {
  Slice rest = packed;
  const uint64_t claimed = TakeHead(rest).own_state_bytes();
  const uint64_t bytes = std::min(claimed, rest.size());
  return rest.Sub(rest.size() - bytes, bytes);
}

std::string LocalModel::PackHead(const Slice& own_state) const {
  pb::InnerState head;
  head.mutable_updates()->Assign(shard_.updates().begin(), shard_.updates().end());
  head.set_carried(carried_);
  head.set_own_state_bytes(own_state.size());
  const uint64_t bytes = head.ByteSizeLong();
  return std::string(reinterpret_cast<const char*>(&bytes), sizeof bytes) +
         head.SerializeAsString();
}

void LocalModel::Remember(std::span<const Slice> job) {
  CopyFromParts(job, shard_.range(), anchor_.floats());
}

// Leaves the gradient alone in the accumulator. A mean of one needs no weight, and is exact
// without.
pb::Decision LocalModel::Weigh(const pb::Outcome& outcome, const Slice& gradient) {
  Gradient push{.dense = gradient};
  push.push.set_micro_batches(1);
  pb::Outcome& own = *push.push.add_results()->mutable_outcome();
  own.set_weight(outcome.weight() > 0 ? 1 : 0);
  *own.mutable_absent() = outcome.absent();
  *own.mutable_groups() = outcome.groups();
  shard_.accumulator().Keep(std::move(push)).IgnoreError();  // Its trainer's handle has checked it.
  const pb::Ready ready = shard_.ReduceNow();
  const pb::Ready* const whole = &ready;
  pb::Decision decision;
  decision.set_step(Next(shard_.step()));
  SetSkipAndClip({&whole, 1}, shard_.declaration().clip_grad_norm(), decision);
  return decision;
}

}  // namespace paceline
