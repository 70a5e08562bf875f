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
      live_bytes_(((outbox.chunk().floats & layout_.hosted()) - layout_.Frozen({})).bytes()),
      row_format_(declaration_),
      accumulator_(declaration_, layout_, plan.spec().micro_batches()),
      sums_(env, outbox.chunk().SharingOr(SharingFor(plan.spec()))),
      rows_(env, Sharing::kPrivate),
      summing_(env, Phase::kPush) {}

bool Aggregator::Ends(MicroBatch micro_batch, uint32_t micro_batches,
                      const Expected& follow) const {
  const Range own{micro_batch, micro_batch + 1};
  return SubtreeWith(own, micro_batches, follow) == SubtreeWith(own, micro_batches, {});
}

void Aggregator::Add(Gradient gradient, const Expected& expected, Duration took) {
  const Range covered = Covered(gradient.push);
  if (streams_.contains(gradient.name) ||
      SubtreeWith(covered, gradient.push.micro_batches(), expected) == covered) {
    gradient.push.set_last(expected.empty() && empty());
    return SendAlone(std::move(gradient));
  }
  // The trainer will write its next rows over these.
  const Slice rows = rows_.LendAbout(gradient.rows.payload.size());
  std::ranges::copy(gradient.rows.payload.bytes(), rows.bytes().begin());
  gradient.rows.payload = rows;
  const Step step{gradient.push.step()};
  if (std::exchange(step_, step) != step) patience_ = kFirstPatience;
  held_[covered.begin] = std::move(gradient);
  wait_ = patience_ * took + kGrace +
          FromSeconds(static_cast<double>(live_bytes_) / kSlowestBytesASecond);
  deadline_ = env_.Now() + wait_;
}

void Aggregator::SendAhead(std::span<const Draft> drafts, const Expected& expected) {
  early_.remove_if([](Early& each) { return each.is_given_up && each.sum.Settle(); });
  if (drafts.empty() && early_.empty()) return;
  std::vector<const Gradient*> whole;
  whole.reserve(held_.size());
  for (const auto& [first, gradient] : held_) whole.push_back(&gradient);

  for (const Draft& draft : drafts) {
    const Range covered = draft.covered();
    if (Has(draft.step, static_cast<MicroBatch>(covered.begin))) continue;
    const Range subtree = SubtreeWith(covered, draft.claim.micro_batches(), expected);
    if (subtree == covered || streams_.contains(draft.name)) {
      auto& [step, stream] = streams_[draft.name];
      step = draft.step;
      outbox_.Offer(stream, draft);
    } else if (FindEarly(subtree) == nullptr && !summing_.busy()) {
      BeginEarly(draft, subtree, {whole, drafts});
    }
  }
  for (Early& early : early_) {
    if (early.is_given_up) continue;
    early.sum.Advance({whole, drafts});
    early.draft.present = early.sum.summed().floats;
    outbox_.Offer(streams_[early.draft.name].second, early.draft);
  }
}

void Aggregator::BeginEarly(const Draft& member, Range subtree, EarlySum::Sources sources) {
  if (std::ranges::count(tried_, std::pair(member.step, subtree)) > 0) return;
  std::optional<std::vector<Draft>> terms = EarlySum::Cover(subtree, sources);
  const auto goes_alone = [&](const Draft& term) { return streams_.contains(term.name); };
  if (!terms || std::ranges::any_of(*terms, goes_alone)) return;
  tried_.emplace_back(member.step, subtree);
  Early& early = early_.emplace_back(
      EarlySum::Tools{env_, layout_, outbox_.codec()}, outbox_.chunk(), *std::move(terms),
      Draft{++names_, member.step, member.claim, sums_.Lend(outbox_.chunk().span.bytes())});
  early.draft.claim.set_first_micro_batch(subtree.begin);
  early.draft.claim.set_results(subtree.size());
  early.draft.claim.set_weight(early.sum.weight());
  streams_[early.draft.name].first = member.step;
}

Aggregator::Early* Aggregator::FindEarly(Range micro_batches) {
  const auto found = std::ranges::find_if(early_, [&](const Early& each) {
    return !each.is_given_up && !each.draft.covered().Intersect(micro_batches).empty();
  });
  return found == early_.end() ? nullptr : &*found;
}

bool Aggregator::Adopt(Early& early, Gradient& sum) {
  early.is_given_up = true;
  if (!early.sum.Settle() || !early.sum.IsBorneOutBy(accumulator_)) return false;
  sum.name = early.draft.name;
  sum.dense = early.draft.dense;
  return true;
}

void Aggregator::GiveUpDrafts() {
  streams_.clear();
  tried_.clear();
  for (Early& early : early_) early.is_given_up = true;
  early_.remove_if([](Early& each) { return each.sum.Settle(); });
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
    const Range whole = SubtreeWith(covered, micro_batches, nobody);
    const Range awaited = SubtreeWith(covered, micro_batches, expected);
    // An early sum needs its terms as they are, until it has them all.
    if (Early* early = FindEarly(covered)) {
      const Range subtree = early->draft.covered();
      if (whole == subtree ? !early->sum.Settle() : awaited == subtree && !is_late) continue;
      early->is_given_up = whole != subtree;
    }
    const bool has_left = streams_.contains(next->second.name);
    if (whole != covered && !has_left) {
      BeginSum(whole);
      position = whole.begin;
      continue;
    }
    const bool waits = awaited != covered && !has_left;
    gave_up = gave_up || (waits && is_late);
    if (waits && !is_late) continue;
    next->second.push.set_last(expected.empty() && held_.size() == 1);
    SendAlone(std::move(held_.extract(next).mapped()));
  }
  if (gave_up) patience_ *= 2;
  return held_.empty() || summing_.busy() || is_late ? kNever : deadline_;
}

void Aggregator::DropThrough(Step step) {
  outbox_.DropThrough(step);
  if (!streams_.empty() && streams_.begin()->second.first <= step) GiveUpDrafts();
  std::erase_if(tried_, [&](const auto& entry) { return entry.first <= step; });
  if (step_ == 0 || step_ > step) return;
  step_ = {};
  held_.clear();
  pinned_.clear();
  sum_.reset();
  rows_.Trim();
}

void Aggregator::Abandon() {
  outbox_.Abandon();
  GiveUpDrafts();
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

void Aggregator::SendAlone(Gradient gradient) {
  const absl::StatusOr<std::vector<RowList>> rows = row_format_.Unpack(gradient.rows);
  const auto stream = streams_.extract(gradient.name);
  if (rows.ok())
    outbox_.Add(std::move(gradient), *rows, stream ? stream.mapped().second : Outbox::Stream());
}

void Aggregator::BeginSum(Range subtree) {
  accumulator_.Open(step_, outbox_.chunk());
  Gradient sum{.push = held_[subtree.begin].push, .name = ++names_};
  sum.push.clear_results();
  std::vector<Gradient> terms;
  bool summable = true;
  for (uint64_t i = subtree.begin; i < subtree.end; i = Covered(terms.back().push).end) {
    const Gradient& term = terms.emplace_back(std::move(held_.extract(i).mapped()));
    // If trainers disagree, the holders will say so.
    summable = summable && accumulator_.Keep(term).ok();
    AppendResults(term.push, sum.push);
    for (const auto& [result, state] : term.carried)
      sum.carried[i - subtree.begin + result] = state;
  }
  Early* early = FindEarly(subtree);
  const bool has_head_start = early != nullptr && Adopt(*early, sum);
  if (!summable) {
    accumulator_.Open(Step{}, {});
    for (Gradient& term : terms) SendAlone(std::move(term));
    return;
  }
  // Any other buffer is somebody else's, and keeps its content.
  if (!has_head_start) {
    sum.dense = sums_.Owns(terms[0].dense) ? terms[0].dense : sums_.Lend(terms[0].dense.size());
  }
  PartialSum done = has_head_start ? early->sum.summed() : PartialSum();
  // With the tensors that have thawed.
  const uint64_t live =
      ((outbox_.chunk().floats & layout_.hosted()) - outbox_.Needless(sum.push)).bytes();
  const uint64_t spared = outbox_.chunk().floats.bytes() - live + done.floats.bytes();
  const uint64_t bytes =
      accumulator_.bytes() - std::min(accumulator_.bytes(), terms.size() * spared);
  const bool rounds = outbox_.codec() != nullptr;
  summing_.Start(bytes + (rounds ? live : 0),
                 [this, terms = std::move(terms), out = sum.dense, done = std::move(done)] {
                   for (const Gradient& term : terms) {
                     if (term.push.results_size() == 1) outbox_.Round(term.dense);
                   }
                   accumulator_.Reduce(/*divisor=*/1, out.floats(), /*counts_rows=*/false, done);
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
