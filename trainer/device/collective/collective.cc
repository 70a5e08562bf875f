#include "trainer/device/collective/collective.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <stdexcept>

#include "trainer/device/collective/blocks.h"
#include "trainer/device/collective/patience.h"
#include "trainer/device/collective/schedule.h"
#include "trainer/device/collective/script.h"
#include "trainer/device/collective/tables.h"

namespace paceline::device {
namespace {

constexpr size_t kMostMicroBatches = 4096;
// A launch blocks, with no deadline, once too much is queued behind a dead rank.
constexpr size_t kMostQueuedRounds = 16;

void CheckArguments(const Reduction& reduction, std::span<const float* const> gradients) {
  if (reduction.rank >= reduction.ranks) {
    throw std::invalid_argument("an all-reduce names a rank that is not in its group");
  }
  if (reduction.shares.size() > kMostMicroBatches || reduction.shares.size() > gradients.size()) {
    throw std::invalid_argument("an all-reduce has too many micro-batches");
  }
  for (size_t i = 0; i < reduction.shares.size(); ++i) {
    const Reduction::Share& share = reduction.shares[i];
    if (share.rank >= reduction.ranks ||
        (share.rank == reduction.rank && share.weight != 0 && gradients[i] == nullptr)) {
      throw std::invalid_argument("an all-reduce expects micro-batch " + std::to_string(i) +
                                  " from rank " + std::to_string(share.rank) +
                                  ", which does not hold it");
    }
  }
}

// Whatever a transport throws is trouble, and whatever a device throws is not.
template <typename Call>
auto OverLink(const Call& call) {
  try {
    return call();
  } catch (const std::exception& error) {
    throw Trouble(error.what());
  }
}

}  // namespace

// Between calls its stream is idle, so all of its memory may be written or replaced.
class Collective::State {
 public:
  State(Device& device, std::span<const Range> tensors)
      : device_(device),
        blocks_(tensors),
        stream_(device.MakeStream()),
        event_(device.MakeEvent()),
        tables_(device) {
    const std::span<const kernels::gpu::Segment> segments = blocks_.segments();
    if (segments.empty()) return;
    const char* purpose = "the all-reduce's tables";
    squares_ = device.Allocate(segments.size() * sizeof(double), purpose);
    pinned_squares_ = device.AllocatePinned(segments.size() * sizeof(double), purpose);
    segments_ = device.Allocate(segments.size_bytes(), purpose);
    const Memory pinned = device.AllocatePinned(segments.size_bytes(), purpose);
    std::ranges::copy(segments, static_cast<kernels::gpu::Segment*>(pinned.get()));
    device.Copy(segments_.get(), pinned.get(), segments.size_bytes(), stream_);
    Drain();
  }

  std::string MakeAddress() { return device_.MakeAddress(); }

  void Fold(std::span<const Reduction::Share> shares, std::span<const float* const> gradients,
            float* out) {
    const Reduction alone{.ranks = 1, .shares = {shares.begin(), shares.end()}};
    const kernels::gpu::Sum sum = tables_.Upload(stream_, [&] {
      return WriteFold(alone, blocks_, {gradients, out, segments()}, tables_);
    });
    Launch({&sum, 1});
    Drain();
  }

  Reduced Reduce(const Reduction& reduction, std::span<const float* const> gradients, float* mean,
                 Stream callers, const std::function<bool()>& goes_on) {
    CheckArguments(reduction, gradients);
    if (group_ != reduction.group) {
      transport_.reset();
      group_ = reduction.group;
      trouble_.clear();
    }
    if (!trouble_.empty()) return {.trouble = trouble_};
    try {
      Patience patience(reduction.timeout, goes_on);
      return Attempt(reduction, gradients, mean, callers, patience);
    } catch (const Trouble& trouble) {
      Abort(trouble.what());
      return {.trouble = trouble_};
    } catch (const std::exception& error) {
      Abort(error.what());
      throw;
    }
  }

 private:
  Reduced Attempt(const Reduction& reduction, std::span<const float* const> gradients, float* mean,
                  Stream callers, Patience& patience) {
    phase_ = "while preparing";
    const Schedule schedule(blocks_.count(), reduction.ranks, reduction.shares);
    const Script script = Prepare(reduction, schedule, gradients, mean);

    phase_ = "while connecting";
    if (reduction.ranks > 1 && transport_ == nullptr) {
      transport_ = device_.Connect(reduction.address, reduction.rank, reduction.ranks);
      WaitForTransport(patience);
    }

    phase_ = reduction.unordered ? "in the sum" : "in the scatter and sum";
    event_->Record(callers);
    event_->HoldUp(stream_);
    for (size_t begun = 0; const Script::Round& round : script.rounds) {
      if (++begun % kMostQueuedRounds == 0) WaitForStream(patience);
      Launch(round.subtree_sums);
      Exchange(round.scatter, patience);
      Launch(round.sums);
    }
    for (const std::span<float> values : script.all_reduces) {
      OverLink([&] { transport_->AllReduce(values.data(), values.size(), stream_); });
      WaitForTransport(patience);
    }
    const Range owned = blocks_.SegmentsOf(schedule.Owned(reduction.rank));
    LaunchSquares(owned, mean);
    // An abort lets the stream run on, over what never arrived. Were the gather already there, it
    // could hand that to the others as a mean.
    WaitForStream(patience);

    phase_ = "in the gather";
    if (Exchange(script.gather, patience)) WaitForStream(patience);
    return AddSquares(owned.size());
  }

  Script Prepare(const Reduction& reduction, const Schedule& schedule,
                 std::span<const float* const> gradients, float* mean) {
    const bool ordered = !reduction.unordered || reduction.ranks == 1;
    if (ordered && schedule.scratch_blocks() > scratch_blocks_) {
      scratch_blocks_ = 0;
      scratch_.reset();
      scratch_ = device_.Allocate(schedule.scratch_blocks() * Blocks::kFloats * sizeof(float),
                                  "the gradients that an all-reduce exchanges");
      scratch_blocks_ = schedule.scratch_blocks();
    }
    const Arrays arrays{gradients, mean, segments(), static_cast<float*>(scratch_.get())};
    return tables_.Upload(stream_, [&] {
      return ordered ? WriteScript(reduction, blocks_, schedule, arrays, tables_)
                     : WriteUnorderedScript(reduction, blocks_, arrays, tables_);
    });
  }

  void Launch(std::span<const kernels::gpu::Sum> sums) {
    for (const kernels::gpu::Sum& sum : sums) {
      if (sum.segment_count > 0) device_.Run(sum, stream_);
    }
  }

  // Returns whether there was anything to exchange.
  bool Exchange(const Transfers& transfers, Patience& patience) {
    if (transfers.sends.empty() && transfers.receives.empty()) return false;
    OverLink([&] { transport_->Exchange(transfers.sends, transfers.receives, stream_); });
    WaitForTransport(patience);
    return true;
  }

  void LaunchSquares(Range owned, const float* mean) {
    if (owned.empty()) return;
    auto* out = static_cast<double*>(squares_.get());
    device_.Run(kernels::gpu::Squares{segments() + owned.begin, owned.size(), {mean}, out},
                stream_);
    device_.Copy(pinned_squares_.get(), out, owned.size() * sizeof(double), stream_);
  }

  [[nodiscard]] Reduced AddSquares(size_t count) const {
    Reduced reduced;
    for (const double sum : std::span(static_cast<double*>(pinned_squares_.get()), count)) {
      reduced.finite = reduced.finite && std::isfinite(sum);
      if (reduced.finite) reduced.squares.Add(sum);
    }
    return reduced;
  }

  bool PollTransport() {
    return transport_ == nullptr || OverLink([&] { return transport_->Poll(); });
  }

  void WaitForTransport(Patience& patience) {
    patience.WaitUntil([&] { return PollTransport(); });
  }

  void WaitForStream(Patience& patience) {
    event_->Record(stream_);
    patience.WaitUntil([&] {
      // In this order, because a transfer that fails may let the stream go on.
      const bool happened = event_->Happened();
      return PollTransport() && happened;
    });
  }

  void Abort(const char* cause) {
    trouble_ = std::string("the all-reduce failed ") + phase_ + ": " + cause;
    transport_.reset();
    Drain();
  }

  void Drain() {
    event_->Record(stream_);
    event_->Wait();
  }

  [[nodiscard]] const kernels::gpu::Segment* segments() const {
    return static_cast<const kernels::gpu::Segment*>(segments_.get());
  }

  Device& device_;
  const Blocks blocks_;
  const Stream stream_;
  const std::unique_ptr<Event> event_;
  Tables tables_;
  Memory segments_;
  Memory squares_;
  Memory pinned_squares_;
  Memory scratch_;
  uint64_t scratch_blocks_ = 0;

  std::optional<uint64_t> group_;
  std::unique_ptr<Transport> transport_;  // Null for a lone rank, and after trouble.
  const char* phase_ = "";
  std::string trouble_;  // Of this group.
};

Collective::Collective(Device& device, std::span<const Range> tensors)
    : state_(std::make_unique<State>(device, tensors)) {}

Collective::~Collective() = default;

std::string Collective::MakeAddress() { return state_->MakeAddress(); }

void Collective::Fold(std::span<const Reduction::Share> shares,
                      std::span<const float* const> gradients, float* out) {
  state_->Fold(shares, gradients, out);
}

Reduced Collective::Reduce(const Reduction& reduction, std::span<const float* const> gradients,
                           float* mean, Stream stream, const std::function<bool()>& goes_on) {
  return state_->Reduce(reduction, gradients, mean, stream, goes_on);
}

}  // namespace paceline::device
