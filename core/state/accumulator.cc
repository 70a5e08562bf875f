#include "core/state/accumulator.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <utility>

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

}  // namespace

bool IsSubtree(const pb::Push& push) {
  if (push.results().empty()) return false;
  const Range covered = Covered(push);
  for (int i = 0; i < push.results_size(); ++i) {
    if (push.results(i).contribution().micro_batch() != covered.begin + i) return false;
  }
  const uint64_t leaves = std::bit_ceil(covered.size());
  return covered.begin % leaves == 0 &&
         covered.end == std::min<uint64_t>(covered.begin + leaves, push.micro_batches());
}

void AppendResults(const pb::Push& push, pb::Push& sum) {
  for (const pb::MicroBatchResult& result : push.results()) {
    pb::Outcome& outcome = *(*sum.add_results() = result).mutable_outcome();
    // A check compares them too.
    if (sum.results_size() > 1 && !outcome.has_fingerprint()) outcome.clear_groups();
  }
}

bool HasGradient(const pb::Push& push, uint32_t tensor) {
  return std::ranges::any_of(
      push.results(), [&](const pb::MicroBatchResult& result) { return Counts(result, tensor); });
}

Accumulator::Accumulator(const pb::Declaration& declaration, const Layout& layout,
                         uint32_t micro_batches)
    : declaration_(declaration),
      layout_(layout),
      row_format_(declaration),
      results_(micro_batches),
      row_sums_(layout.tables().size()) {}

void Accumulator::Open(Step step, const Stripes& chunk) {
  step_ = step;
  chunk_ = chunk;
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
  if (gradient.dense.size() != chunk_.span.bytes()) {
    return absl::InvalidArgumentError(fmt::format("a gradient has {} bytes, but the shard has {}",
                                                  gradient.dense.size(), chunk_.span.bytes()));
  }
  const pb::Push& other = held_ > 0 ? first() : push;
  if (!IsSubtree(push) || push.micro_batches() > results_.size() ||
      push.micro_batches() != other.micro_batches()) {
    return absl::InvalidArgumentError("a gradient is of a step with other micro-batches");
  }

  const pb::MicroBatchResult& agreed = other.results(0);
  for (const pb::MicroBatchResult& result : push.results()) {
    if (result.outcome().groups().empty() && &result != &push.results(0)) {
      RETURN_IF_ERROR(ValidateApartFromGroups(result.outcome(), declaration_));
      continue;
    }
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

std::vector<const Gradient*> Accumulator::Gradients() const {
  std::vector<const Gradient*> gradients;
  gradients.reserve(entries_.size());
  for (const auto& [first, entry] : entries_) gradients.push_back(&entry.gradient);
  return gradients;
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
    bytes += chunk_.floats.bytes() + entry.gradient.rows.payload.size();
  }
  return bytes;
}

pb::Ready Accumulator::Reduce(double divisor, float* out, bool counts_rows, PartialSum done) {
  const auto place = [&](uint64_t begin) {
    return out == nullptr ? nullptr : out + (begin - chunk_.span.begin);
  };
  for (const Range run : chunk_.floats - done.floats) {
    for (const Segment& segment : layout_.SegmentsIn(run)) {
      if (segment.kind == Segment::Kind::kFrozen || segment.on_device) continue;
      const Range part = segment.floats.Intersect(run);
      const std::span<kernels::Term> terms = Terms(segment.tensor, part.begin);
      if (terms.empty()) continue;
      if (segment.kind == Segment::Kind::kTrained) {
        ForEachBlock(part, [&](Range piece) {
          done.Count(kernels::MeanAndSquares({terms, divisor}, piece.size(), place(piece.begin)));
          for (kernels::Term& term : terms) term.gradient += piece.size();
        });
      } else if (out != nullptr) {
        ForEachStride(part, [&](Range stride) {
          MergeBuffer(segment, Terms(segment.tensor, stride.begin),
                      {place(stride.begin), stride.size()});
        });
      }
    }
  }

  for (size_t table = 0; table < row_sums_.size(); ++table) {
    SumRows(table, divisor, row_sums_[table]);
    if (!counts_rows) continue;
    for (const double squares : row_sums_[table].squares()) done.Count(squares);
  }

  pb::Ready ready;
  ready.set_finite(done.finite);
  ready.set_weightless(TotalWeight() == 0);
  ready.mutable_squares()->Assign(done.squares.digits().begin(), done.squares.digits().end());
  return ready;
}

void Accumulator::SumRows(size_t table, double divisor, RowSum& sum) const {
  std::vector<RowSum::Term> terms;
  for (const auto& [micro_batch, entry] : entries_) {
    const float factor = Factor(entry.gradient.push, layout_.tables()[table]);
    if (factor != 0) terms.push_back({micro_batch, factor, entry.rows[table]});
  }
  sum.Compute(terms, row_format_.width(table), divisor);
}

Gradient Accumulator::Summarize(std::vector<RowList>& rows) {
  Gradient summary{.push = first()};
  summary.push.clear_results();
  for (const auto& [micro_batch, entry] : entries_) {
    AppendResults(entry.gradient.push, summary.push);
    for (const auto& [result, state] : entry.gradient.carried) {
      summary.carried[micro_batch + result] = state;
    }
  }
  rows = entries_.begin()->second.rows;
  summarized_rows_.resize(rows.size());
  for (size_t table = 0; table < rows.size() && entries_.size() > 1; ++table) {
    SumRows(table, /*divisor=*/1, summarized_rows_[table]);
    rows[table] = summarized_rows_[table].rows();
  }
  return summary;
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
    for (const Range run : chunk_.floats) {
      for (const Segment& segment : layout_.SegmentsIn(run)) {
        if (segment.kind != Segment::Kind::kTrained || segment.on_device) continue;
        const Range part = segment.floats.Intersect(run);
        add(segment.tensor, chunk_.In(entry.gradient.dense, part).floats(), part.size());
      }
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
    terms_.push_back(
        {micro_batch, factor, entry.gradient.dense.floats() + (begin - chunk_.span.begin)});
  }
  return terms_;
}

// A subtree's gradient has its weights in it already, but its buffers are means.
float Accumulator::Factor(const pb::Push& push, uint32_t tensor) const {
  if (!paceline::HasGradient(push, tensor)) return 0;
  if (push.results_size() == 1) return WeightOf(push.results(0));
  if (InfoOf(declaration_, tensor).kind() != pb::TensorInfo::KIND_BUFFER) return 1;
  std::vector<kernels::Term> terms;
  for (const pb::MicroBatchResult& result : push.results()) {
    if (!Counts(result, tensor)) continue;
    terms.push_back({result.contribution().micro_batch(), WeightOf(result)});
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
