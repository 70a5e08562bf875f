#include "core/reduce/aggregator.h"

#include <algorithm>
#include <bit>
#include <iterator>
#include <utility>
#include <vector>

namespace paceline {
namespace {

// How many micro-batches' time a sum first waits for its next term.
constexpr int64_t kFirstPatience = 4;
// On top of that, for the scheduler's noise.
constexpr Duration kGrace = std::chrono::milliseconds(25);
// And for a gradient's way through fresh memory, since giving up on a large one costs much of that.
constexpr double kSlowestBytesASecond = 50e6;

// The largest subtree around `within` whose other micro-batches all pass the test.
Range SubtreeAround(Range within, uint32_t micro_batches, const auto& is_here) {
  const auto are_here = [&](Range others) {
    for (uint32_t i = others.begin; i < others.end; ++i) {
      if (!is_here(i)) return false;
    }
    return true;
  };
  for (uint64_t leaves = 2 * std::bit_ceil(within.size()); within.size() < micro_batches;
       leaves *= 2) {
    const uint64_t first = within.begin / leaves * leaves;
    const uint64_t end = std::min<uint64_t>(first + leaves, micro_batches);
    if (!are_here({first, within.begin}) || !are_here({within.end, end})) break;
    within = {first, end};
  }
  return within;
}

}  // namespace

Aggregator::Aggregator(Environment& env, const pb::Plan& plan, Outbox& outbox)
    : env_(env),
      outbox_(outbox),
      declaration_(plan.declaration()),
      layout_(declaration_),
      live_bytes_((layout_.hosted() - layout_.Frozen({})).bytes()),
      row_format_(declaration_),
      accumulator_(declaration_, layout_, plan.spec().micro_batches()),
      sums_(env, SharingFor(plan.spec())),
      rows_(env, Sharing::kPrivate),
      summing_(env, Phase::kPush) {}

bool Aggregator::IsAlone(MicroBatch micro_batch, uint32_t micro_batches,
                         const Expected& expected) const {
  return SubtreeWith({micro_batch, micro_batch + 1}, micro_batches, expected).size() == 1;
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
  const Step step{gradient.push.step()};
  if (std::exchange(step_, step) != step) patience_ = kFirstPatience;
  held_[micro_batch] = std::move(gradient);
  wait_ = patience_ * took + kGrace +
          FromSeconds(static_cast<double>(live_bytes_) / kSlowestBytesASecond);
  deadline_ = env_.Now() + wait_;
}

uint32_t Aggregator::Pin(uint32_t trainer, MicroBatch micro_batch, uint32_t micro_batches) {
  Expected own;
  for (const auto& [first, gradient] : held_) {
    const auto is_own = [&](const pb::MicroBatchResult& result) {
      return result.contribution().trainer() == trainer;
    };
    if (first > micro_batch || !std::ranges::all_of(gradient.push.results(), is_own)) continue;
    for (uint32_t i = first; i < Covered(gradient.push).end; ++i) own.insert(i);
  }
  const Range subtree = SubtreeAround({micro_batch, micro_batch + 1}, micro_batches,
                                      [&](uint32_t other) { return own.contains(other); });
  if (subtree.size() > 1) pinned_[trainer] = subtree;
  return subtree.size() - 1;
}

bool Aggregator::Has(Step step, MicroBatch micro_batch) const {
  const bool in_sum = sum_ && Covered(sum_->push).Contains({micro_batch, micro_batch + 1});
  return (step == step_ &&
          (in_sum || Holds(micro_batch) || IsPinned({micro_batch, micro_batch + 1}))) ||
         outbox_.Has(step, micro_batch);
}

Time Aggregator::Flush(const Expected& expected) {
  const Expected nobody;
  if (!FinishSum()) return kNever;
  const bool is_late = env_.Now() >= deadline_;
  bool gave_up = false;
  for (uint64_t position = 0; FinishSum() && held_.lower_bound(position) != held_.end();) {
    const auto next = held_.lower_bound(position);
    const Range covered = Covered(next->second.push);
    const uint32_t micro_batches = next->second.push.micro_batches();
    position = covered.end;
    if (IsPinned(covered)) continue;
    if (const Range whole = SubtreeWith(covered, micro_batches, nobody); whole != covered) {
      BeginSum(whole);
      position = whole.begin;
      continue;
    }
    const bool waits = SubtreeWith(covered, micro_batches, expected) != covered;
    gave_up = gave_up || (waits && is_late);
    if (!waits || is_late) Send(std::move(held_.extract(next).mapped()));
  }
  if (gave_up) patience_ *= 2;
  return held_.empty() || summing_.busy() || is_late ? kNever : deadline_;
}

void Aggregator::DropThrough(Step step) {
  outbox_.DropThrough(step);
  if (step_ == 0 || step_ > step) return;
  step_ = {};
  held_.clear();
  pinned_.clear();
  sum_.reset();
  rows_.Trim();
}

void Aggregator::Abandon() {
  outbox_.Abandon();
  held_.clear();
  pinned_.clear();
  sum_.reset();
}

Range Aggregator::SubtreeWith(Range within, uint32_t micro_batches,
                              const Expected& expected) const {
  return SubtreeAround(within, micro_batches,
                       [&](uint32_t other) { return Holds(other) || expected.contains(other); });
}

bool Aggregator::IsPinned(Range micro_batches) const {
  return std::ranges::any_of(
      pinned_, [&](const auto& entry) { return !entry.second.Intersect(micro_batches).empty(); });
}

bool Aggregator::Holds(uint32_t micro_batch) const {
  const auto after = held_.upper_bound(micro_batch);
  return after != held_.begin() && micro_batch < Covered(std::prev(after)->second.push).end;
}

void Aggregator::Send(Gradient gradient) { SendAlone(std::move(gradient), {}); }

void Aggregator::SendAlone(Gradient gradient, Outbox::Stream stream) {
  const absl::StatusOr<std::vector<RowList>> rows = row_format_.Unpack(gradient.rows);
  if (rows.ok()) outbox_.Add(std::move(gradient), *rows, std::move(stream));
}

void Aggregator::BeginSum(Range subtree) {
  accumulator_.Open(step_, {0, layout_.floats()});
  Gradient sum{.push = held_[subtree.begin].push};
  sum.push.clear_results();
  std::vector<Gradient> terms;
  bool summable = true;
  for (uint64_t i = subtree.begin; i < subtree.end; i = Covered(terms.back().push).end) {
    const Gradient& term = terms.emplace_back(std::move(held_.extract(i).mapped()));
    // If trainers disagree, the holders will say so.
    summable = summable && accumulator_.Keep(term).ok();
    sum.push.mutable_results()->MergeFrom(term.push.results());
    for (const auto& [result, state] : term.carried)
      sum.carried[i - subtree.begin + result] = state;
  }
  if (!summable) {
    accumulator_.Open(Step{}, {});
    for (Gradient& term : terms) Send(std::move(term));
    return;
  }
  // A trainer's own buffers keep their content, so only a sum is added to in place.
  const auto is_sum = [](const Gradient& term) { return term.push.results_size() > 1; };
  sum.dense = is_sum(terms[0]) ? terms[0].dense : sums_.Lend(layout_.bytes());
  const uint64_t bytes = accumulator_.bytes() - terms.size() * (layout_.bytes() - live_bytes_);
  summing_.Start(bytes, [this, is_sum, terms = std::move(terms), out = sum.dense] {
    for (const Gradient& term : terms) {
      if (!is_sum(term)) outbox_.Round(term.dense, {0, layout_.floats()});
    }
    accumulator_.Reduce(/*divisor=*/1, out.floats(), /*counts_rows=*/false);
  });
  sum_ = std::move(sum);
  summing_since_ = env_.Now();
}

bool Aggregator::FinishSum() {
  if (!summing_.Take()) return !summing_.busy();
  if (std::optional<Gradient> sum = std::exchange(sum_, std::nullopt)) {
    std::vector<RowList> rows(layout_.tables().size());
    for (size_t i = 0; i < rows.size(); ++i) rows[i] = accumulator_.reduced_rows(i);
    sum->rows = row_format_.Pack(rows, rows_);
    const uint32_t first = Covered(sum->push).begin;
    held_[first] = *std::move(sum);
    // Trainers have been waiting for it.
    if (deadline_ > summing_since_) deadline_ = env_.Now() + wait_;
  }
  accumulator_.Open(Step{}, {});
  return true;
}

}  // namespace paceline
