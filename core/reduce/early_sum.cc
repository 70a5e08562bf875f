#include "core/reduce/early_sum.h"

#include <algorithm>
#include <utility>

#include "kernels/mean.h"

namespace paceline {
namespace {

double WeightOf(const pb::Push& push) {
  double weight = 0;
  for (const pb::MicroBatchResult& result : push.results()) {
    weight += static_cast<float>(result.outcome().weight());
  }
  return weight;
}

// None of its floats is present yet.
Draft DraftOf(const Gradient& gradient) {
  Draft draft{.name = gradient.name, .dense = gradient.dense};
  draft.claim.set_first_micro_batch(Covered(gradient.push).begin);
  draft.claim.set_results(gradient.push.results_size());
  draft.claim.set_weight(WeightOf(gradient.push));
  return draft;
}

// Those of the ascending gradients or drafts that begin with that micro-batch.
auto BeginningWith(uint64_t first, std::span<const Gradient* const> whole) {
  return std::ranges::equal_range(whole, first, {},
                                  [](const Gradient* each) { return Covered(each->push).begin; });
}
auto BeginningWith(uint64_t first, std::span<const Draft> drafts) {
  return std::ranges::equal_range(drafts, first, {}, &Draft::first);
}

// Shrinks the run until neither end cuts a piece of the norm, which is a tensor's part of a block.
Range WithWholePieces(Range run, const Layout& layout) {
  const std::span<const Segment> segments = layout.SegmentsIn(run);
  if (segments.empty()) return run;
  if (const Range first = segments.front().floats; first.begin < run.begin) {
    run.begin = std::min(first.end, (run.begin + kBlockFloats - 1) / kBlockFloats * kBlockFloats);
  }
  if (const Range last = segments.back().floats; last.end > run.end) {
    run.end = std::max(last.begin, run.end / kBlockFloats * kBlockFloats);
  }
  return run.begin < run.end ? run : Range();
}

}  // namespace

std::optional<std::vector<Draft>> EarlySum::Cover(Range subtree, Sources sources) {
  std::vector<Draft> terms;
  for (uint64_t next = subtree.begin; next < subtree.end; next = terms.back().covered().end) {
    const auto whole = BeginningWith(next, sources.whole);
    const auto drafts = BeginningWith(next, sources.drafts);
    if (whole.empty() && drafts.empty()) return std::nullopt;
    terms.push_back(whole.empty() ? drafts.front() : DraftOf(*whole.front()));
    if (!subtree.Contains(terms.back().covered()) || !(terms.back().claim.weight() > 0)) {
      return std::nullopt;
    }
  }
  return terms;
}

EarlySum::EarlySum(Tools tools, Stripes chunk, std::vector<Draft> terms, bool averages, Slice out)
    : tools_(tools),
      chunk_(std::move(chunk)),
      terms_(std::move(terms)),
      is_whole_(terms_.size()),
      averages_(averages),
      out_(std::move(out)),
      unsummed_(chunk_.floats & tools.layout.Select([](const Segment& segment) {
        return segment.kind == Segment::Kind::kTrained && !segment.on_device;
      })),
      summing_(tools.env, Phase::kPush) {
  for (const Draft& term : terms_) weight_ += term.claim.weight();
}

void EarlySum::Advance(Sources sources) {
  if (!Settle()) return;
  RangeSet present = unsummed_;
  for (size_t i = 0; i < terms_.size() && !present.empty(); ++i) {
    Update(i, sources);
    present = present & terms_[i].present;
  }
  RangeSet floats;
  for (const Range run : present) floats.Add(WithWholePieces(run, tools_.layout));
  if (floats.empty()) return;
  unsummed_ = unsummed_ - floats;
  summing_.Start(terms_.size() * floats.bytes(), [this, floats] { return Sum(floats); });
  Settle();
}

bool EarlySum::Settle() {
  if (const std::optional<PartialSum> more = summing_.Take()) {
    summed_.floats |= more->floats;
    summed_.squares.Add(more->squares.digits());
    summed_.finite = summed_.finite && more->finite;
  }
  return !summing_.busy();
}

bool EarlySum::IsBorneOutBy(const Accumulator& accumulator) const {
  const auto bears_out = [&](const Gradient* gradient, const Draft& term) {
    const auto has_gradient = [&](const Segment& segment) {
      return HasGradient(gradient->push, segment.tensor);
    };
    const auto has_all = [&](Range run) {
      return std::ranges::all_of(tools_.layout.SegmentsIn(run), has_gradient);
    };
    return gradient->name == term.name && Covered(gradient->push) == term.covered() &&
           WeightOf(gradient->push) == term.claim.weight() &&
           std::ranges::all_of(summed_.floats, has_all);
  };
  return std::ranges::equal(accumulator.Gradients(), terms_, bears_out) &&
         (!averages_ || accumulator.TotalWeight() == weight_);
}

void EarlySum::Update(size_t term, Sources sources) {
  if (is_whole_[term]) return;
  Draft& own = terms_[term];
  for (const Draft& draft : BeginningWith(own.first(), sources.drafts)) {
    if (draft.name == own.name) own.present = draft.present;
  }
  const auto whole = BeginningWith(own.first(), sources.whole);
  if (whole.empty() || whole.front()->name != own.name) return;
  is_whole_[term] = true;
  own.present = tools_.layout.Select(
      [&](const Segment& segment) { return HasGradient(whole.front()->push, segment.tensor); });
}

// A trainer may still read its gradient, so that is rounded in a copy.
PartialSum EarlySum::Sum(const RangeSet& floats) const {
  std::vector<kernels::Term> terms;
  terms.reserve(terms_.size());
  for (const Draft& term : terms_) {
    // A subtree's gradient has its weights in it already.
    const double factor = term.claim.results() == 1 ? term.claim.weight() : 1;
    terms.push_back({term.claim.first_micro_batch(), static_cast<float>(factor)});
  }
  std::vector<float> rounded(tools_.codec != nullptr ? terms.size() * kBlockFloats : 0);

  PartialSum sum{floats};
  const auto add = [&](Range piece) {
    const uint64_t offset = piece.begin - chunk_.span.begin;
    for (size_t i = 0; i < terms.size(); ++i) {
      terms[i].gradient = terms_[i].dense.floats() + offset;
      if (tools_.codec == nullptr || terms_[i].claim.results() > 1) continue;
      float* copy = &rounded[i * kBlockFloats];
      std::copy_n(terms[i].gradient, piece.size(), copy);
      tools_.codec->Round(piece, copy);
      terms[i].gradient = copy;
    }
    sum.Count(kernels::MeanAndSquares({terms, averages_ ? weight_ : 1}, piece.size(),
                                      out_.empty() ? nullptr : out_.floats() + offset));
  };
  for (const Range run : floats) {
    for (const Segment& segment : tools_.layout.SegmentsIn(run)) {
      ForEachBlock(segment.floats.Intersect(run), add);
    }
  }
  return sum;
}

}  // namespace paceline
