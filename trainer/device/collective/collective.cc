#include "trainer/device/collective/collective.h"

#include <algorithm>
#include <chrono>
#include <set>
#include <sstream>
#include <stdexcept>
#include <utility>

#include "trainer/device/collective/script.h"

namespace paceline::device {
namespace {

constexpr size_t kMostMicroBatches = 4096;
constexpr const char* kCalledOff = "it was called off";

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

// A rank without a micro-batch would join only when the worker asks, and hold up all the others.
bool IsSteady(const Reduction& before, const Reduction& now) {
  const auto are_alike = [](const Reduction::Share& one, const Reduction::Share& other) {
    return one.rank == other.rank && one.absent == other.absent;
  };
  std::set<uint32_t> busy;
  for (const Reduction::Share& share : now.shares) busy.insert(share.rank);
  return busy.size() == now.ranks && std::ranges::equal(before.shares, now.shares, are_alike);
}

bool IsReady(const auto& future, Duration within) {
  return future.wait_for(within) == std::future_status::ready;
}

template <typename Result>
Result Await(std::future<Result> future, Time began, Duration timeout,
             const std::function<bool()>& goes_on) {
  while (!IsReady(future, Communicator::kBetweenQuestions)) {
    if (!goes_on()) throw Trouble(kCalledOff);
    if (Time::clock::now() - began < timeout) continue;
    std::ostringstream text;
    text << "it timed out after " << ToSeconds(timeout)
         << " s. If no trainer was lost or stuck, raise gpu.timeoutSeconds";
    throw Trouble(text.str());
  }
  return future.get();
}

}  // namespace

Collective::Collective(Device& device, std::span<const Range> tensors)
    : device_(device),
      workspace_(device, tensors),
      fold_stream_(device.MakeStream()),
      folded_(device.MakeEvent()),
      fold_tables_(device) {}

void Collective::Fold(std::span<const Reduction::Share> shares,
                      std::span<const float* const> gradients, float* out) {
  const Reduction alone{.ranks = 1, .shares = {shares.begin(), shares.end()}};
  const Arrays arrays{gradients, out, workspace_.segments()};
  const kernels::gpu::Sum sum = fold_tables_.Upload(
      fold_stream_, [&] { return WriteFold(alone, workspace_.blocks, arrays, fold_tables_); });
  if (sum.segment_count > 0) device_.Run(sum, fold_stream_);
  folded_->Record(fold_stream_);
  folded_->Wait();
}

const Reduction* Collective::forecast() const {
  return has_forecast_ && !early_.valid() ? &last_ : nullptr;
}

void Collective::StartEarly(Reduction expected, uint32_t last, Operands operands, Stream stream,
                            std::function<bool()> is_wanted) {
  CheckArguments(expected, operands.gradients);
  ready_->Begin(expected.shares.at(last).absent);
  workspace_.callers->Record(stream);
  previewed_squares_ = {workspace_.segments(),
                        workspace_.blocks.segments().size(),
                        {operands.mean},
                        operands.preview.value_or(PreviewArrays()).squares};
  preview_promise_ = {};
  preview_ = preview_promise_.get_future();
  early_ = communicator_->ReduceEarly(std::move(expected), std::move(operands), *ready_,
                                      std::move(is_wanted), preview_promise_);
}

bool Collective::Preview(Stream stream, const std::function<bool()>& is_patient) {
  if (!preview_.valid()) throw std::logic_error("a reduction has only one preview");
  for (bool may_come = true; !IsReady(preview_, Communicator::kBetweenQuestions);) {
    if (!may_come) return false;
    may_come = !IsReady(early_, {}) && (last_.ranks == 1 || is_patient());
  }
  preview_.get();
  workspace_.preview->HoldUp(stream);
  if (previewed_squares_.segment_count > 0) device_.Run(previewed_squares_, stream);
  return true;
}

void Collective::CallOff() {
  if (communicator_ != nullptr) communicator_->CallOff(kCalledOff);
  early_ = {};
  has_forecast_ = false;
}

Reduced Collective::Reduce(const Reduction& reduction, Operands operands, Stream stream,
                           const std::function<bool()>& goes_on) {
  CheckArguments(reduction, operands.gradients);
  if (communicator_ == nullptr || last_.group != reduction.group) Join(reduction);
  try {
    Reduced reduced = Attempt(reduction, std::move(operands), stream, goes_on);
    has_forecast_ = IsSteady(last_, reduction);
    last_ = reduction;
    for (Reduction::Share& share : last_.shares) share.retracted = false;
    return reduced;
  } catch (const Trouble& trouble) {
    has_forecast_ = false;
    return {.trouble = communicator_->CallOff(trouble.what())};
  } catch (const std::exception& error) {
    has_forecast_ = false;
    communicator_->CallOff(error.what());
    throw;
  }
}

void Collective::Join(const Reduction& reduction) {
  CallOff();
  communicator_.reset();
  last_ = {.group = reduction.group};
  ready_.emplace(device_, workspace_.blocks, Buckets(workspace_.blocks.count(), reduction.ranks));
  if (reduction.ranks > 1) device_.ReleaseCache();  // NCCL allocates as it connects.
  communicator_ = std::make_unique<Communicator>(device_, workspace_);
}

Reduced Collective::Attempt(const Reduction& reduction, Operands operands, Stream stream,
                            const std::function<bool()>& goes_on) {
  const Time began = Time::clock::now();
  if (early_.valid()) {
    Communicator::Early early = Await(std::move(early_), began, reduction.timeout, goes_on);
    if (early.reduced && early.shares == reduction.shares) {
      early.reduced->previewed = !preview_.valid();
      return *early.reduced;
    }
  } else if (has_forecast_) {
    communicator_->Decline(last_);
  }
  workspace_.callers->Record(stream);
  return Await(communicator_->Reduce(reduction, std::move(operands)), began, reduction.timeout,
               goes_on);
}

}  // namespace paceline::device
