#include "core/state/accumulator.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "core/base/exact_sum.h"
#include "core/base/status_macros.h"
#include "core/model/logged.h"
#include "core/model/nonfinite.h"
#include "core/runtime/work.h"
#include "core/state/buffers.h"

namespace paceline {
namespace {

float WeightOf(const pb::MicroBatchResult& result) {
  return static_cast<float>(result.outcome().weight());
}

// A mean over nothing is usually NaN, so a weight of zero must not even be multiplied.
bool Counts(const pb::MicroBatchResult& result, uint32_t tensor) {
  return WeightOf(result) != 0 && !std::ranges::binary_search(result.outcome().absent(), tensor);
}

bool IsSubtree(Range covered, uint64_t micro_batches) {
  const uint64_t leaves = std::bit_ceil(covered.size());
  return covered.begin % leaves == 0 &&
         covered.end == std::min(covered.begin + leaves, micro_batches);
}

}  // namespace

Accumulator::Accumulator(const pb::Declaration& declaration, const Layout& layout,
                         uint32_t micro_batches)
    : declaration_(declaration),
      layout_(layout),
      row_format_(declaration),
      results_(micro_batches),
      row_sums_(layout.tables().size()) {}

void Accumulator::Open(Step step, Range range) {
  step_ = step;
  range_ = range;
  entries_.clear();
  std::ranges::fill(results_, nullptr);
  held_ = 0;
}

bool Accumulator::Wants(const pb::Push& push) const {
  if (step_ == 0 || push.step() != step_) return false;
  bool missing = false;
  for (const pb::MicroBatchResult& result : push.results()) {
    const uint32_t micro_batch = result.contribution().micro_batch();
    if (result.contribution().weights_step() + 1 != step_ || micro_batch >= results_.size()) {
      return false;
    }
    missing = missing || results_[micro_batch] == nullptr;
  }
  return missing;
}

absl::Status Accumulator::Keep(Gradient gradient) {
  RETURN_IF_ERROR(Check(gradient));
  ASSIGN_OR_RETURN(std::vector<RowList> rows, row_format_.Unpack(gradient.rows));
  // Two subtrees are either apart, or one is within the other.
  const Range covered = Covered(gradient.push);
  entries_.erase(entries_.lower_bound(covered.begin), entries_.lower_bound(covered.end));
  const Entry& entry = entries_[covered.begin] = {std::move(gradient), std::move(rows)};
  for (const pb::MicroBatchResult& result : entry.gradient.push.results()) {
    if (std::exchange(results_[result.contribution().micro_batch()], &result) == nullptr) ++held_;
  }
  return absl::OkStatus();
}

absl::Status Accumulator::Check(const Gradient& gradient) const {
  const pb::Push& push = gradient.push;
  if (gradient.dense.size() != range_.bytes()) {
    return absl::InvalidArgumentError(fmt::format("a gradient has {} bytes, but the shard has {}",
                                                  gradient.dense.size(), range_.bytes()));
  }
  const pb::Push& other = held_ > 0 ? first() : push;
  bool fits = IsSubtree(Covered(push), push.micro_batches()) &&
              push.micro_batches() <= results_.size() &&
              push.micro_batches() == other.micro_batches();
  for (int i = 0; i < push.results_size(); ++i) {
    fits = fits && push.results(i).contribution().micro_batch() == Covered(push).begin + i;
  }
  if (!fits) return absl::InvalidArgumentError("a gradient is of a step with other micro-batches");

  const pb::MicroBatchResult& agreed = other.results(0);
  for (const pb::MicroBatchResult& result : push.results()) {
    RETURN_IF_ERROR(Validate(result.outcome(), declaration_));
    if (&result == &agreed) continue;
    const std::string difference = Difference(agreed.outcome().groups(), result.outcome().groups());
    if (difference.empty()) continue;
    return absl::FailedPreconditionError(fmt::format(
        "trainers {} and {} disagree at step {}: {}. Hyperparameters must be a function of the "
        "step: set them from job.step, and not from a count of the body's runs",
        agreed.contribution().trainer(), result.contribution().trainer(), push.step(), difference));
  }
  return absl::OkStatus();
}

std::vector<MicroBatch> Accumulator::Held() const {
  std::vector<MicroBatch> held;
  for (uint32_t i = 0; i < results_.size(); ++i) {
    if (results_[i] != nullptr) held.push_back(MicroBatch{i});
  }
  return held;
}

Slice Accumulator::Carried(MicroBatch micro_batch) const {
  const auto& [first, entry] = *std::prev(entries_.upper_bound(micro_batch));
  const auto large = entry.gradient.carried.find(micro_batch - first);
  if (large != entry.gradient.carried.end()) return large->second;
  const std::string& small = results_[micro_batch]->outcome().data();
  return small.empty() ? Slice() : HeapCopy(small);
}

uint64_t Accumulator::bytes() const {
  uint64_t bytes = 0;
  for (const auto& [first, entry] : entries_) {
    bytes += entry.gradient.dense.size() + entry.gradient.rows.payload.size();
  }
  return bytes;
}

pb::Ready Accumulator::Reduce(double divisor, float* out, bool counts_rows) {
  ExactSum squares;
  bool finite = true;
  const auto count = [&](double sum) {
    finite = finite && std::isfinite(sum);
    if (finite) squares.Add(sum);
  };

  for (const Segment& segment : layout_.SegmentsIn(range_)) {
    if (segment.kind == Segment::Kind::kFrozen || segment.on_device) continue;
    const uint32_t tensor = segment.tensor;
    const Range part = segment.floats.Intersect(range_);
    const std::span<kernels::Term> terms = Terms(tensor, part.begin);
    if (terms.empty()) continue;
    if (segment.kind == Segment::Kind::kBuffer) {
      if (out == nullptr) continue;
      ForEachStride(part, [&](Range stride) {
        MergeBuffer(segment, Terms(tensor, stride.begin),
                    {out + (stride.begin - range_.begin), stride.size()});
      });
      continue;
    }
    // Cut at blocks, because those are the same wherever shards end.
    for (uint64_t begin = part.begin; begin < part.end;) {
      const uint64_t floats = std::min(kBlockFloats - begin % kBlockFloats, part.end - begin);
      count(kernels::MeanAndSquares({terms, divisor}, floats,
                                    out == nullptr ? nullptr : out + (begin - range_.begin)));
      for (kernels::Term& term : terms) term.gradient += floats;
      begin += floats;
      CountWork(floats * sizeof(float));
    }
  }

  std::vector<RowSum::Term> terms;
  for (size_t table = 0; table < row_sums_.size(); ++table) {
    terms.clear();
    for (const auto& [micro_batch, entry] : entries_) {
      const float factor = Factor(entry.gradient.push, layout_.tables()[table]);
      if (factor != 0) terms.push_back({micro_batch, factor, entry.rows[table]});
    }
    row_sums_[table].Compute(terms, row_format_.width(table), divisor);
    if (counts_rows) std::ranges::for_each(row_sums_[table].squares(), count);
  }

  pb::Ready ready;
  ready.set_finite(finite);
  ready.set_weightless(TotalWeight() == 0);
  ready.mutable_squares()->Assign(squares.digits().begin(), squares.digits().end());
  return ready;
}

void Accumulator::Itemize(pb::Ready& ready) const {
  for (const auto& [first, entry] : entries_) {
    const pb::Push& push = entry.gradient.push;
    double squares = 0;
    const auto add = [&](uint32_t tensor, const float* values, uint64_t count) {
      const double factor = Factor(push, tensor);
      ForEachStride({0, factor == 0 ? 0 : count}, [&](Range stride) {
        for (uint64_t i = stride.begin; i < stride.end; ++i) {
          const double value = factor * values[i];
          squares += value * value;
        }
      });
    };
    for (const Segment& segment : layout_.SegmentsIn(range_)) {
      if (segment.kind != Segment::Kind::kTrained || segment.on_device) continue;
      const Range part = segment.floats.Intersect(range_);
      add(segment.tensor, entry.gradient.dense.floats() + (part.begin - range_.begin), part.size());
    }
    for (size_t table = 0; table < entry.rows.size(); ++table) {
      const RowList& rows = entry.rows[table];
      add(layout_.tables()[table], rows.values, rows.ids.size() * row_format_.width(table));
    }
    pb::Ready::Term& term = *ready.add_terms();
    term.set_first_micro_batch(first);
    term.set_micro_batches(push.results_size());
    term.set_trainer(push.results(0).contribution().trainer());
    term.set_squares(squares);
  }
}

void Accumulator::DropDense() {
  for (auto& [first, entry] : entries_) entry.gradient.dense = {};
}

double Accumulator::TotalWeight() const {
  double total = 0;
  for (const pb::MicroBatchResult* result : results_)
    total += result != nullptr ? WeightOf(*result) : 0;
  return total;
}

bool Accumulator::HasGradient(uint32_t tensor) const {
  return std::ranges::any_of(results_, [&](const pb::MicroBatchResult* result) {
    return result != nullptr && Counts(*result, tensor);
  });
}

std::span<kernels::Term> Accumulator::Terms(uint32_t tensor, uint64_t begin) {
  terms_.clear();
  for (const auto& [micro_batch, entry] : entries_) {
    const float factor = Factor(entry.gradient.push, tensor);
    if (factor == 0) continue;
    terms_.push_back({micro_batch, factor, entry.gradient.dense.floats() + (begin - range_.begin)});
  }
  return terms_;
}

// A subtree's gradient has its weights in it already, but its buffers are means.
float Accumulator::Factor(const pb::Push& push, uint32_t tensor) const {
  const auto counts = [tensor](const pb::MicroBatchResult& result) {
    return Counts(result, tensor);
  };
  if (std::ranges::none_of(push.results(), counts)) return 0;
  if (push.results_size() == 1) return WeightOf(push.results(0));
  if (InfoOf(declaration_, tensor).kind() != pb::TensorInfo::KIND_BUFFER) return 1;
  std::vector<kernels::Term> terms;
  for (const pb::MicroBatchResult& result : push.results()) {
    if (counts(result)) terms.push_back({result.contribution().micro_batch(), WeightOf(result)});
  }
  return TreeWeight(terms);
}

pb::StepRecord Accumulator::Record(const pb::Decision& decision) const {
  pb::StepRecord record;
  record.set_step(step_);
  record.set_time(decision.time());
  record.set_samples(first().samples());
  record.set_lr(declaration_.has_outer() ? declaration_.outer().lr() : groups()[0].lr());
  record.set_grad_norm(decision.grad_norm());
  record.set_skipped(decision.skip());
  if (decision.has_check()) *record.mutable_check() = decision.check();
  LoggedMeans logged;
  for (const pb::MicroBatchResult* result : results_) {
    if (result == nullptr) continue;
    *record.add_contributions() = result->contribution();
    logged.Add(result->outcome().logged(), result->outcome().weight());
    AddNonFinite(result->outcome(), record);
  }
  logged.WriteTo(record);
  return record;
}

}  // namespace paceline
