#include "core/reduce/aggregator.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace paceline {
namespace {

// On top of two micro-batches' time, for the scheduler's noise.
constexpr Duration kGrace = std::chrono::milliseconds(25);

}  // namespace

Aggregator::Aggregator(Environment& env, const pb::Plan& plan, Outbox& outbox)
    : env_(env),
      outbox_(outbox),
      declaration_(plan.declaration()),
      layout_(declaration_),
      row_format_(declaration_),
      accumulator_(declaration_, layout_, plan.spec().micro_batches()),
      sums_(env, SharingFor(plan.spec())),
      rows_(env, Sharing::kPrivate),
      summing_(env, Phase::kPush) {}

bool Aggregator::IsAlone(MicroBatch micro_batch, uint32_t micro_batches,
                         const Expected& expected) const {
  return SubtreeAround(micro_batch, micro_batches, expected).size() == 1;
}

void Aggregator::Add(Gradient gradient, Outbox::Stream stream, const Expected& expected,
                     Duration took) {
  const auto micro_batch = static_cast<MicroBatch>(Covered(gradient.push).begin);
  if (!stream.buckets.empty() || IsAlone(micro_batch, gradient.push.micro_batches(), expected)) {
    return SendAlone(std::move(gradient), std::move(stream));
  }
  // The trainer will write its next rows over these.
  const Slice rows = rows_.LendAbout(gradient.rows.payload.size());
  std::ranges::copy(gradient.rows.payload.bytes(), rows.bytes().begin());
  gradient.rows.payload = rows;
  step_ = Step{gradient.push.step()};
  held_[micro_batch] = std::move(gradient);
  deadline_ = env_.Now() + 2 * took + kGrace;
}

bool Aggregator::Has(Step step, MicroBatch micro_batch) const {
  const bool in_sum = sum_ && Covered(sum_->push).Contains({micro_batch, micro_batch + 1});
  return (step == step_ && (in_sum || held_.contains(micro_batch))) ||
         outbox_.Has(step, micro_batch);
}

Time Aggregator::Flush(const Expected& expected) {
  const Expected nobody;
  const Expected& awaited = env_.Now() < deadline_ ? expected : nobody;
  for (auto next = held_.begin(); FinishSum() && next != held_.end();) {
    const Range subtree = SubtreeAround(next->first, next->second.push.micro_batches(), awaited);
    const auto after = held_.lower_bound(subtree.end);
    if (std::cmp_equal(std::distance(next, after), subtree.size())) BeginSum(subtree);
    next = after;
  }
  return held_.empty() || summing_.busy() ? kNever : deadline_;
}

void Aggregator::DropThrough(Step step) {
  outbox_.DropThrough(step);
  if (step_ == 0 || step_ > step) return;
  step_ = {};
  held_.clear();
  sum_.reset();
  rows_.Trim();
}

void Aggregator::Abandon() {
  outbox_.Abandon();
  held_.clear();
  sum_.reset();
}

Range Aggregator::SubtreeAround(uint32_t micro_batch, uint32_t micro_batches,
                                const Expected& expected) const {
  Range subtree{micro_batch, micro_batch + 1};
  for (uint32_t leaves = 2; subtree.size() < micro_batches; leaves *= 2) {
    const uint32_t first = micro_batch / leaves * leaves;
    const uint32_t end = std::min(first + leaves, micro_batches);
    for (uint32_t i = first; i < end; ++i) {
      if (i != micro_batch && !held_.contains(i) && !expected.contains(i)) return subtree;
    }
    subtree = {first, end};
  }
  return subtree;
}

void Aggregator::SendAlone(Gradient gradient, Outbox::Stream stream) {
  const absl::StatusOr<std::vector<RowList>> rows = row_format_.Unpack(gradient.rows);
  if (rows.ok()) outbox_.Add(std::move(gradient), *rows, std::move(stream));
}

void Aggregator::BeginSum(Range subtree) {
  accumulator_.Open(step_, {0, layout_.floats()});
  Gradient sum{.push = held_[subtree.begin].push};
  sum.push.clear_results();
  std::vector<Gradient> terms;
  bool summable = subtree.size() > 1;
  for (uint32_t i = subtree.begin; i < subtree.end; ++i) {
    const Gradient& term = terms.emplace_back(std::move(held_.extract(i).mapped()));
    // If trainers disagree, the holders will say so.
    summable = summable && accumulator_.Keep(term).ok();
    *sum.push.add_results() = term.push.results(0);
    for (const auto& [result, state] : term.carried) sum.carried[i - subtree.begin] = state;
  }
  if (!summable) {
    accumulator_.Open(Step{}, {});
    for (Gradient& term : terms) SendAlone(std::move(term), {});
    return;
  }
  sum.dense = sums_.Lend(layout_.bytes());
  summing_.Start(accumulator_.bytes(), [this, terms = std::move(terms), out = sum.dense] {
    for (const Gradient& term : terms) outbox_.Round(term.dense, {0, layout_.floats()});
    accumulator_.Reduce(/*divisor=*/1, out.floats(), /*counts_rows=*/false);
  });
  sum_ = std::move(sum);
}

bool Aggregator::FinishSum() {
  if (!summing_.Take()) return !summing_.busy();
  if (std::optional<Gradient> sum = std::exchange(sum_, std::nullopt)) {
    std::vector<RowList> rows(layout_.tables().size());
    for (size_t i = 0; i < rows.size(); ++i) rows[i] = accumulator_.reduced_rows(i);
    outbox_.Add(*std::move(sum), rows, {});
  }
  accumulator_.Open(Step{}, {});
  return true;
}

}  // namespace paceline
