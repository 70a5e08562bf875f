#include "core/modes/local_model.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <utility>

#include "core/model/mode.h"
#include "core/step/buffers.h"
#include "core/step/verdict.h"

namespace paceline {
namespace {

using Kind = pb::TensorInfo;

// As if it were the one member of a lineup, in a job that never ends.
pb::Plan PlanForOne(pb::Plan plan) {
  plan.mutable_declaration()->clear_outer();
  plan.mutable_declaration()->clear_steps();
  plan.mutable_spec()->set_micro_batches(1);
  return plan;
}

void CopyFloats(const float* from, Range range, float* to) {
  std::memcpy(to + range.begin, from + range.begin, range.bytes());
}

// The floats in `range` of an array that is in parts.
void CopyFromParts(std::span<const Slice> parts, Range range, float* to) {
  Range part;
  for (const Slice& slice : parts) {
    part = {part.end, part.end + slice.size() / sizeof(float)};
    const Range common = part.Intersect(range);
    if (common.empty()) continue;
    std::memcpy(to + common.begin, slice.floats() + (common.begin - part.begin), common.bytes());
  }
}

}  // namespace

void LocalModel::ForEach(pb::TensorInfo::Kind kind, const auto& visit) const {
  for (size_t i = 0; i < shard_.layout().tensors().size(); ++i) {
    const pb::TensorInfo& info = InfoOf(shard_.declaration(), i);
    if (info.kind() == kind) visit(info, shard_.layout().tensors()[i]);
  }
}

LocalModel::LocalModel(Environment& env, const pb::Plan& plan)
    : keeps_buffers_(RunsFree(plan.spec())),
      remembers_(StepsLocally(plan.spec())),
      shard_(env, PlanForOne(plan), std::nullopt, Step{}),
      // Neither costs anything unless it is used.
      anchor_(env.Allocate(shard_.range().bytes(), Sharing::kPrivate)),
      scratch_(env.Allocate(shard_.range().bytes(), Sharing::kPrivate)) {}

void LocalModel::Reset() {
  if (std::exchange(has_weights_, false)) Unpack("");
}

void LocalModel::Adopt(std::span<const Slice> job) {
  if (remembers_) Remember(job);
  const bool keeps = keeps_buffers_ && has_weights_;
  has_weights_ = true;
  uint64_t begin = 0;
  ForEach(Kind::KIND_BUFFER, [&](const pb::TensorInfo& info, Range floats) {
    if (!keeps || info.shared()) return;
    CopyFromParts(job, {std::exchange(begin, floats.end), floats.begin}, weights().floats());
  });
  CopyFromParts(job, {begin, shard_.range().end}, weights().floats());
}

void LocalModel::StoreChange(float* out) const {
  const float* own = weights().floats();
  const float* anchor = anchor_.floats();
  ForEach(Kind::KIND_PARAMETER, [&](const pb::TensorInfo&, Range floats) {
    for (uint64_t i = floats.begin; i < floats.end; ++i) out[i] = anchor[i] - own[i];
  });
  ForEach(Kind::KIND_BUFFER,
          [&](const pb::TensorInfo&, Range floats) { CopyFloats(own, floats, out); });
}

void LocalModel::MoveTowards(std::span<const Slice> job, float rate, float* out) {
  Remember(job);
  float* own = weights().floats();
  const float* centre = anchor_.floats();
  bool finite = true;
  ForEach(Kind::KIND_PARAMETER, [&](const pb::TensorInfo&, Range floats) {
    for (uint64_t i = floats.begin; i < floats.end; ++i) {
      out[i] = rate * (centre[i] - own[i]);
      own[i] += out[i];
      finite = finite && std::isfinite(out[i]);
    }
  });
  ForEach(Kind::KIND_BUFFER, [&](const pb::TensorInfo& info, Range floats) {
    const std::array<kernels::Term, 2> both = {
        {{0, 1, own + floats.begin}, {1, 1, centre + floats.begin}}};
    MergeBuffer(info.dtype(), std::span(both).first(info.shared() ? 2 : 1),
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
    ForEach(Kind::KIND_PARAMETER, [&](const pb::TensorInfo&, Range floats) {
      for (uint64_t i = floats.begin; i < floats.end; ++i) pulled[i] += rho * (own[i] - centre[i]);
    });
  }
  const Slice& mean = rho != 0 ? scratch_ : gradient;
  Stepped stepped{Weigh(outcome, mean)};
  if (!stepped.verdict.skip()) carried_ = outcome.data();
  stepped.rest = shard_.Apply(stepped.verdict, {&mean, 1});
  return stepped;
}

void LocalModel::Observe(const pb::Outcome& outcome, const Slice& gradient) {
  const auto is_buffer = [](const pb::TensorInfo& info) {
    return info.kind() == Kind::KIND_BUFFER;
  };
  if (outcome.data().empty() && carried_.empty() &&
      std::ranges::none_of(shard_.declaration().tensors(), is_buffer)) {
    return;
  }
  if (!Weigh(outcome, gradient).skip()) {
    carried_ = outcome.data();
    for (uint32_t i = 0; i < shard_.layout().tensors().size(); ++i) {
      if (!is_buffer(InfoOf(shard_.declaration(), i)) || !shard_.tally().HasGradient(i)) continue;
      CopyFloats(gradient.floats(), shard_.layout().tensors()[i], weights().floats());
    }
  }
  shard_.TallyOnly(shard_.range());
}

// The head's size, the head, the arrays, and a trainer's own state.
std::string LocalModel::Pack(const Slice& own_state) {
  pb::InnerState head;
  head.mutable_updates()->Assign(shard_.updates().begin(), shard_.updates().end());
  head.set_carried(carried_);
  head.set_own_state_bytes(own_state.size());
  const uint64_t head_bytes = head.ByteSizeLong();
  std::string packed(reinterpret_cast<const char*>(&head_bytes), sizeof head_bytes);
  packed.reserve(packed.size() + head_bytes + (shard_.arrays().size() - 1) * weights().size() +
                 own_state.size());
  head.AppendToString(&packed);
  const auto append = [&](const Slice& bytes) { packed += bytes.text(); };
  std::ranges::for_each(std::span(shard_.arrays()).subspan(1), append);
  append(own_state);
  return packed;
}

std::string_view LocalModel::Unpack(std::string_view packed) {
  const auto take = [&](uint64_t bytes) {
    const std::string_view taken = packed.substr(0, bytes);
    packed.remove_prefix(taken.size());
    return taken;
  };
  uint64_t head_bytes = 0;
  take(sizeof head_bytes).copy(reinterpret_cast<char*>(&head_bytes), sizeof head_bytes);
  pb::InnerState head;
  head.ParseFromString(std::string(take(head_bytes)));
  head.mutable_updates()->Resize(static_cast<int>(shard_.updates().size()), 0);
  std::ranges::copy(head.updates(), shard_.updates().begin());
  carried_ = head.carried();
  for (const Slice& array : std::span(shard_.arrays()).subspan(1)) {
    if (!remembers_) break;
    const size_t given =
        take(array.size()).copy(reinterpret_cast<char*>(array.floats()), array.size());
    std::ranges::fill(array.bytes().subspan(given), std::byte{});
  }
  return take(head.own_state_bytes());
}

void LocalModel::Remember(std::span<const Slice> job) {
  CopyFromParts(job, shard_.range(), anchor_.floats());
}

// Leaves the gradient alone in the tally. A mean of one needs no weight, and is exact without.
pb::Verdict LocalModel::Weigh(const pb::Outcome& outcome, const Slice& gradient) {
  Parcel parcel{.dense = gradient};
  parcel.push.set_micro_batches(1);
  pb::Outcome& own = *parcel.push.add_pieces()->mutable_outcome();
  own.set_weight(outcome.weight() > 0 ? 1 : 0);
  *own.mutable_absent() = outcome.absent();
  *own.mutable_groups() = outcome.groups();
  shard_.tally().Add(std::move(parcel)).IgnoreError();  // Its trainer's handle has checked it.
  const pb::Ready ready = shard_.Measure();
  const pb::Ready* const whole = &ready;
  pb::Verdict verdict;
  verdict.set_step(Next(shard_.step()));
  Judge({&whole, 1}, shard_.declaration().clip_grad_norm(), verdict);
  return verdict;
}

}  // namespace paceline
