#include "core/server/shard.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "core/model/agenda.h"
#include "core/model/declaration.h"
#include "core/server/buffers.h"
#include "core/server/exact_sum.h"
#include "core/status_macros.h"
#include "kernels/optimizer.h"

namespace paceline {
namespace {

// Up to here, reading every gradient twice moves fewer bytes than storing their mean.
constexpr int kMaxFusedMicroBatches = 3;
// Copies of a micro-batch that arrive together need extra buffers, which go when that stops.
constexpr uint64_t kIdleStepsBeforeRelease = 16;

float WeightOf(const pb::Push& push) { return static_cast<float>(push.outcome().weight()); }

}  // namespace

Shard::Shard(Environment& env, const pb::Plan& plan, uint32_t index)
    : env_(env),
      declaration_(plan.declaration()),
      layout_(declaration_),
      range_(layout_.Shards(plan.servers_size())[index]),
      step_(Step{plan.origin().step()}),
      updates_(plan.origin().updates().begin(), plan.origin().updates().end()),
      carried_(plan.spec().micro_batches()) {
  updates_.resize(declaration_.tensors_size());
  const bool shared = plan.spec().transport() == pb::TRANSPORT_AUTO;
  arrays_.push_back(env.Allocate(range_.bytes(), shared ? Sharing::kShared : Sharing::kPrivate));
  while (arrays_.size() < Arrays(declaration_)) {
    arrays_.push_back(env.Allocate(range_.bytes(), Sharing::kPrivate));
  }
  if (plan.spec().micro_batches() > kMaxFusedMicroBatches) {
    mean_ = env.Allocate(range_.bytes(), Sharing::kPrivate);
  }
  OpenNextStep();
}

void Shard::set_carried(std::vector<std::string> states) {
  states.resize(carried_.size());
  carried_ = std::move(states);
}

const std::string& Shard::CarriedAfter(const pb::Verdict& verdict, MicroBatch micro_batch) const {
  const std::optional<Piece>& piece = pieces_[micro_batch];
  return verdict.step() > step_ && !verdict.skip() && piece ? piece->push.outcome().data()
                                                            : carried_[micro_batch];
}

bool Shard::Wants(const pb::Push& push) const {
  const uint32_t micro_batch = push.contribution().micro_batch();
  return push.step() == Next(step_) && push.contribution().weights_step() == step_ &&
         micro_batch < pieces_.size() && !pieces_[micro_batch].has_value();
}

Slice Shard::LendBuffer() {
  auto spare = std::ranges::find_if(pool_, [](const auto& entry) { return !entry.memory.lent(); });
  if (spare == pool_.end()) {
    spare = pool_.insert(spare, {env_.Allocate(range_.bytes(), Sharing::kPrivate)});
  }
  spare->last_used = step_;
  return spare->memory;
}

absl::Status Shard::Add(const pb::Push& push, Slice gradient) {
  if (gradient.size() != range_.bytes()) {
    return absl::InvalidArgumentError(fmt::format("a gradient has {} bytes, but the shard has {}",
                                                  gradient.size(), range_.bytes()));
  }
  if (push.contribution().micro_batch() >= push.micro_batches() ||
      push.micro_batches() > pieces_.size() ||
      (first_ != nullptr && push.micro_batches() != first_->micro_batches())) {
    return absl::InvalidArgumentError("a gradient is of a step with other micro-batches");
  }
  RETURN_IF_ERROR(Validate(push.outcome(), declaration_));
  if (first_ != nullptr) {
    const std::string difference = Difference(first_->outcome().groups(), push.outcome().groups());
    if (!difference.empty()) {
      return absl::FailedPreconditionError(
          fmt::format("trainers {} and {} disagree at step {}: {}. Hyperparameters must be a "
                      "function of the step",
                      first_->contribution().trainer(), push.contribution().trainer(), push.step(),
                      difference));
    }
  }
  const Piece& piece =
      pieces_[push.contribution().micro_batch()].emplace(Piece{push, std::move(gradient)});
  if (held_++ == 0) first_ = &piece.push;
  return absl::OkStatus();
}

std::vector<MicroBatch> Shard::Held() const {
  std::vector<MicroBatch> held;
  for (uint32_t i = 0; i < pieces_.size(); ++i) {
    if (pieces_[i]) held.push_back(MicroBatch{i});
  }
  return held;
}

pb::Ready Shard::Measure() {
  const double total_weight = TotalWeight();
  ExactSum squares;
  pb::Ready ready;
  for (uint32_t tensor = 0; tensor < layout_.tensors().size(); ++tensor) {
    const Range part = layout_.tensors()[tensor].Intersect(range_);
    if (part.empty() || InfoOf(tensor).kind() != pb::TensorInfo::KIND_PARAMETER) continue;
    GatherTerms(tensor, part.begin);
    if (terms_.empty()) continue;
    // Cut at blocks, because those are the same wherever shards end.
    for (uint64_t begin = part.begin; begin < part.end;) {
      const uint64_t count = std::min(kBlockFloats - begin % kBlockFloats, part.end - begin);
      const double sum = kernels::Measure({terms_, total_weight}, count,
                                          mean_.empty() ? nullptr : At(mean_, begin));
      if (!std::isfinite(sum)) return ready;
      squares.Add(sum);
      for (kernels::Term& term : terms_) term.gradient += count;
      begin += count;
    }
  }
  ready.set_finite(true);
  ready.mutable_squares()->Assign(squares.digits().begin(), squares.digits().end());
  return ready;
}

pb::StepRecord Shard::Record() const {
  pb::StepRecord record;
  record.set_step(Next(step_));
  record.set_samples(first_->samples());
  record.set_lr(first_->outcome().groups(0).lr());
  record.set_skipped(TotalWeight() == 0);
  double loss = 0;
  double loss_weight = 0;
  for (const std::optional<Piece>& piece : pieces_) {
    if (!piece) continue;
    const pb::Outcome& outcome = piece->push.outcome();
    *record.add_contributions() = piece->push.contribution();
    const auto logged = outcome.logged().find("loss");
    if (logged == outcome.logged().end() || outcome.weight() == 0) continue;
    loss += outcome.weight() * logged->second;
    loss_weight += outcome.weight();
  }
  record.set_loss(loss_weight > 0 ? loss / loss_weight : std::numeric_limits<double>::quiet_NaN());
  return record;
}

void Shard::Apply(const pb::Verdict& verdict) {
  kernels::Clip clip{.scale = verdict.scale()};
  if (declaration_.clip_grad_value() > 0) {
    clip.limit = static_cast<float>(declaration_.clip_grad_value());
  }
  const double total_weight = TotalWeight();
  for (uint32_t tensor = 0; tensor < updates_.size() && !verdict.skip(); ++tensor) {
    const Range part = layout_.tensors()[tensor].Intersect(range_);
    GatherTerms(tensor, part.empty() ? range_.begin : part.begin);
    // As in PyTorch, a tensor without a gradient sees neither decay nor momentum, nor a step.
    const pb::TensorInfo& info = InfoOf(tensor);
    if (terms_.empty() || info.kind() == pb::TensorInfo::KIND_CONSTANT) continue;
    ++updates_[tensor];
    if (part.empty()) continue;
    if (info.kind() == pb::TensorInfo::KIND_BUFFER) {
      MergeBuffer(info.dtype(), terms_, {At(arrays_[0], part.begin), part.size()});
      continue;
    }

    kernels::Mean gradient{terms_, total_weight};
    if (!mean_.empty()) {
      terms_.assign(1, {.gradient = At(mean_, part.begin)});
      gradient = {.terms = terms_};
    }
    kernels::Parameters parameters{.weights = At(arrays_[0], part.begin), .count = part.size()};
    for (size_t i = 1; i < arrays_.size(); ++i)
      parameters.state[i - 1] = At(arrays_[i], part.begin);
    const auto group = static_cast<int>(info.group());
    kernels::Update(ForKernel(first_->outcome().groups(group)),
                    static_cast<int64_t>(updates_[tensor]), gradient, clip, parameters);
  }
  for (size_t i = 0; i < pieces_.size() && !verdict.skip(); ++i) {
    if (pieces_[i]) carried_[i].swap(*pieces_[i]->push.mutable_outcome()->mutable_data());
  }
  step_ = Next(step_);
  OpenNextStep();
}

void Shard::OpenNextStep() {
  pieces_.clear();
  if (IsStaged(declaration_) || step_ < declaration_.steps()) pieces_.resize(carried_.size());
  held_ = 0;
  first_ = nullptr;
  std::erase_if(pool_, [&](const PooledBuffer& entry) {
    return step_ - entry.last_used > kIdleStepsBeforeRelease;
  });
}

const pb::TensorInfo& Shard::InfoOf(uint32_t tensor) const {
  return declaration_.tensors(static_cast<int>(tensor));
}

double Shard::TotalWeight() const {
  double total = 0;
  for (const std::optional<Piece>& piece : pieces_) total += piece ? WeightOf(piece->push) : 0;
  return total;
}

void Shard::GatherTerms(uint32_t tensor, uint64_t begin) {
  terms_.clear();
  for (const std::optional<Piece>& piece : pieces_) {
    // A mean over nothing is usually NaN, so a weight of zero must not even be multiplied.
    if (!piece || WeightOf(piece->push) == 0 ||
        std::ranges::binary_search(piece->push.outcome().absent(), tensor)) {
      continue;
    }
    terms_.push_back({.micro_batch = piece->push.contribution().micro_batch(),
                      .weight = WeightOf(piece->push),
                      .gradient = At(piece->gradient, begin)});
  }
}

float* Shard::At(const Slice& array, uint64_t position) const {
  return array.floats() + (position - range_.begin);
}

}  // namespace paceline
