#include "core/reduce/fetcher.h"

#include <algorithm>
#include <utility>

#include "core/model/contents.h"
#include "core/runtime/work.h"

namespace paceline {

Fetcher::Fetcher(Environment& env, Fence fence, Holder& holder, std::vector<Source> sources,
                 RangeSet target)
    : env_(env),
      fence_(fence),
      holder_(holder),
      shard_(holder.shard()),
      for_replicas_(shard_.declaration().replicated() && shard_.share().in_worker),
      sources_(std::move(sources)),
      target_(std::move(target)),
      joining_(env, Phase::kPull) {}

Slice Fetcher::Place(LinkId link, const pb::Extent& extent, size_t bytes) {
  return batch_ ? batch_->transfers.Place(link, extent, bytes) : Slice();
}

void Fetcher::OnLent(LinkId link, const pb::Extent& extent, Slice payload) {
  if (batch_) batch_->transfers.OnLent(link, extent, std::move(payload));
}

void Fetcher::Advance() {
  while (!batch_ || Finish()) {
    if (holder_.behind() && MayBegin(Need::kWindow) && Lacking().empty()) holder_.OnCaughtUp();
    const Need need = Due();
    if (need == Need::kNothing || !MayBegin(need)) return;
    Begin(need);
  }
}

std::optional<Slice> Fetcher::Gather(const Read& read) {
  // An earlier trainer may have asked for another, and died.
  if (wanted_ != read && !(batch_ && batch_->need == Need::kRead)) {
    wanted_ = read;
    has_gathered_ = false;
  }
  Advance();
  if (!has_gathered_) return std::nullopt;
  if (wanted_ != read) return Gather(read);
  wanted_.reset();
  has_gathered_ = false;
  return std::exchange(gathered_, {});
}

// Every step gets one window, however short it is.
Fetcher::Need Fetcher::Due() const {
  if (!holder_.behind() && !shard_.stale().empty()) return Need::kWeights;
  if (wanted_ && !has_gathered_) return Need::kRead;
  const bool has_time =
      paused_ || last_window_ != shard_.step() || !shard_.accumulator().complete();
  return has_time && !Lacking().empty() ? Need::kWindow : Need::kNothing;
}

// A holder may still be prepared for a step that its last group never committed.
bool Fetcher::MayBegin(Need need) const {
  if (for_replicas_ && need != Need::kWindow) return !shard_.calling();
  return holder_.step() == Step{holder_.decision().step()} && !holder_.prepared();
}

// Frozen weights stay as they are, so a newcomer can take its time over those too.
RangeSet Fetcher::Lacking() const {
  RangeSet lacking = target_ - shard_.held();
  return lacking.empty() && holder_.behind() ? shard_.stale() & shard_.frozen() : lacking;
}

// The state of the replicas' own optimizers comes in whole tensors.
RangeSet Fetcher::NextWindow() const {
  const uint64_t blocks = env_.loop_bytes() / (kBlockFloats * sizeof(float));
  const RangeSet lacking = Lacking();
  RangeSet window = lacking.First(std::max<uint64_t>(blocks / 2, 1) * kBlockFloats);
  const Layout& layout = shard_.layout();
  const uint64_t end = window.runs().back().end;
  if (end <= layout.own().begin || end >= layout.own().end) return window;
  const auto next = std::ranges::lower_bound(layout.segments(), end, {},
                                             [](const Segment& each) { return each.floats.begin; });
  return next == layout.segments().end() ? lacking : lacking & Range{0, next->floats.begin};
}

void Fetcher::Begin(Need need) {
  pb::Extent when;
  when.set_step(need == Need::kRead ? wanted_->step : shard_.step());
  if (for_replicas_ && need != Need::kWindow) {
    when.set_call(need == Need::kRead ? wanted_->calls : shard_.calls());
  }
  Batch& batch = batch_.emplace(Batch{need, Transfers(env_, fence_, shard_, sources_, when)});
  const RangeSet stateful = shard_.layout().stateful() - shard_.frozen();
  if (need == Need::kRead) {
    if (wanted_->array == kOwnStateArray) return batch.transfers.BorrowOwnStates(wanted_->tensors);
    gathered_ = env_.Allocate(shard_.range().bytes(), Sharing::kShared);
    return batch.transfers.Borrow(wanted_->array, stateful, gathered_);
  }
  batch.weights = shard_.stale();
  if (need == Need::kWindow) {
    if (std::exchange(last_window_, shard_.step()) != shard_.step()) mean_ = {};
    const RangeSet window = NextWindow();
    batch.weights = batch.weights & window;
    batch.state = (window & target_) - shard_.held();
  }
  batch.transfers.Borrow(0, batch.weights, shard_.arrays()[0]);
  for (uint32_t array = 1; array < shard_.arrays().size() && !batch.state.empty(); ++array) {
    batch.transfers.Borrow(array, batch.state & stateful, shard_.arrays()[array]);
  }
  if (!for_replicas_) return;
  batch.transfers.BorrowOwnStates(shard_.layout().OwnTensorsIn(batch.state));
  // A replica may yet ask any holder for the last gradient of what that holds.
  batch.mean = batch.state & stateful;
  for (const Floats& has : shard_.MeanIn(shard_.step(), shard_.range())) {
    batch.mean = batch.mean - has.range;
  }
  if (batch.mean.empty()) return;
  if (mean_.empty()) mean_ = env_.Allocate(shard_.range().bytes(), Sharing::kPrivate);
  batch.transfers.Borrow(kGradientArray, batch.mean, mean_);
}

bool Fetcher::Finish() {
  if (!joining_.busy() && !batch_->transfers.Finish()) return false;
  const auto records = batch_->transfers.OwnStates();
  if (batch_->need != Need::kRead) {
    for (const auto& [tensor, record] : records) shard_.own_states().Add(tensor, record);
  } else if (wanted_->array == kOwnStateArray) {
    if (!joining_.busy()) {
      std::vector<Slice> pieces;
      pieces.reserve(records.size());
      for (const auto& [tensor, record] : records) pieces.push_back(record);
      StartJoining(env_, std::move(pieces), joining_);
    }
    const std::optional<Slice> joined = joining_.Take();
    if (!joined) return false;
    gathered_ = *joined;
  }
  shard_.OnFetched(batch_->weights, batch_->state);
  for (const Range run : batch_->mean) shard_.AddMean({run, mean_.Floats(run)});
  if (!mean_.empty() && Lacking().empty()) mean_ = {};
  has_gathered_ = has_gathered_ || batch_->need == Need::kRead;
  batch_.reset();
  return true;
}

}  // namespace paceline
