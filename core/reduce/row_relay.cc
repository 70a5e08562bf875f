#include "core/reduce/row_relay.h"

#include <utility>

namespace paceline {
namespace {

// A sum waits for four times this share of a micro-batch's time. Sending it in parts costs little.
constexpr int64_t kShareOfTime = 16;

}  // namespace

RowRelay::RowRelay(Environment& env, const pb::Plan& plan, const Stripes& chunks)
    : most_micro_batches_(plan.spec().micro_batches()),
      inbox_(env, plan.declaration(), chunks, SharingFor(plan.spec())),
      outbox_(env, plan, chunks),
      aggregator_(env, plan, outbox_) {}

bool RowRelay::Receive(LinkId link, const pb::Message& message, Slice payload) {
  const pb::Push& push = message.push();
  if (message.has_push() && (!IsSubtree(push) || push.micro_batches() > most_micro_batches_)) {
    return false;
  }
  return inbox_.Receive(link, message, std::move(payload));
}

Time RowRelay::Advance(Step open_step) {
  if (open_step != step_) Open(open_step);
  for (auto& [link, gradient] : inbox_.Take(step_)) Take(link, std::move(gradient));
  aggregator_.SendAhead(inbox_.Drafts(step_), expected_);
  return aggregator_.empty() ? kNever : aggregator_.Flush(expected_);
}

// A member that has applied this step may push for the next before this one has heard of it.
void RowRelay::Open(Step step) {
  step_ = step;
  inbox_.Expect(step, Next(step));
  aggregator_.DropThrough(Step{step - 1});
  last_shares_ = std::exchange(shares_, {});
  expected_.clear();
  for (const auto& [link, share] : last_shares_) {
    for (const Range run : share) {
      for (uint64_t i = run.begin; i < run.end; ++i) expected_.insert(i);
    }
  }
}

void RowRelay::Take(LinkId link, Gradient gradient) {
  const Range covered = Covered(gradient.push);
  shares_[link].push_back(covered);
  StopExpecting(covered);
  if (gradient.push.last()) {
    for (const Range run : last_shares_[link]) StopExpecting(run);
  }

  uint64_t known = 0;
  for (uint64_t i = covered.begin; i < covered.end; ++i) {
    known += aggregator_.Has(step_, static_cast<MicroBatch>(i)) ? 1 : 0;
  }
  if (known == covered.size() || gradient.dense.size() != outbox_.chunk().span.bytes()) return;
  if (known > 0) return aggregator_.SendAlone(std::move(gradient));
  const Duration took = FromSeconds(gradient.push.results(0).contribution().seconds());
  aggregator_.Add(std::move(gradient), expected_, took / kShareOfTime);
}

void RowRelay::StopExpecting(Range micro_batches) {
  expected_.erase(expected_.lower_bound(micro_batches.begin),
                  expected_.lower_bound(micro_batches.end));
}

}  // namespace paceline
