#include "trainer/device/collective/communicator.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "trainer/device/collective/schedule.h"

namespace paceline::device {
namespace {

// A sleep takes 50 microseconds at best, which is longer than many a wait.
constexpr Duration kSpin = std::chrono::microseconds(100);
// The link idles while the thread oversleeps, so naps are short unless the wait is very long.
constexpr Duration kShortestNap = std::chrono::microseconds(20);
constexpr int kNapsPerWait = 1000;
// A launch blocks, with no deadline, once too much is queued behind a dead rank.
constexpr size_t kMostQueuedExchanges = 64;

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

Communicator::Communicator(Device& device, Workspace& workspace)
    : device_(device), workspace_(workspace), thread_([this] { Serve(); }) {}

Communicator::~Communicator() { CallOff("its trainer is through"); }

template <typename Job>
auto Communicator::Post(Job job) {
  using Result = decltype(job());
  auto task =
      std::make_shared<std::packaged_task<Result()>>([this, job = std::move(job)]() mutable {
        if (!trouble_.empty()) throw Trouble(trouble_);
        try {
          return job();
        } catch (const std::exception& error) {
          Abort(error.what());
          throw;
        }
      });
  std::future<Result> result = task->get_future();
  if (!thread_.joinable()) {
    (*task)();
    return result;
  }
  const std::lock_guard lock(mutex_);
  jobs_.emplace_back([task] { (*task)(); });
  posted_.notify_one();
  return result;
}

std::future<Reduced> Communicator::Reduce(Reduction reduction, Operands operands) {
  return Post([this, reduction = std::move(reduction), operands = std::move(operands)] {
    is_wanted_ = nullptr;
    const Buckets buckets(workspace_.blocks.count(), reduction.ranks);
    const Script script = Prepare(reduction, operands, buckets.Backwards());
    Connect(reduction);
    Queue(script, nullptr, /*in_lockstep=*/true);
    return Collect(script);
  });
}

std::future<Communicator::Early> Communicator::ReduceEarly(Reduction expected, Operands operands,
                                                           ReadyBuckets& ready,
                                                           std::function<bool()> is_wanted,
                                                           std::promise<void>& preview) {
  return Post([this, expected = std::move(expected), operands = std::move(operands), &ready,
               order = ready.order(), is_wanted = std::move(is_wanted), &preview]() mutable {
    is_wanted_ = is_wanted;
    if (!Announce(expected, order)) return Early();
    const Script script = Prepare(expected, operands, order);
    Queue(script, &ready, /*in_lockstep=*/!operands.preview);
    if (operands.preview) {
      QueuePreview(expected, *operands.preview, ready);
      preview.set_value();
    }
    return Early{expected.shares, Collect(script)};
  });
}

void Communicator::Decline(Reduction forecast) {
  for (Reduction::Share& share : forecast.shares) share.weight = NAN;
  Post([this, forecast = std::move(forecast)]() mutable {
    is_wanted_ = nullptr;
    std::vector<uint32_t> order = Buckets(workspace_.blocks.count(), forecast.ranks).Backwards();
    Announce(forecast, order);
  });
}

std::string Communicator::CallOff(const std::string& cause) {
  if (thread_.joinable()) {
    {
      const std::lock_guard lock(mutex_);
      cause_ = cause;
      called_off_ = true;
    }
    posted_.notify_one();
    thread_.join();
  }
  return trouble_;
}

void Communicator::Serve() {
  while (true) {
    std::unique_lock lock(mutex_);
    posted_.wait(lock, [&] { return called_off_ || !jobs_.empty(); });
    if (jobs_.empty()) break;
    const std::function<void()> job = std::move(jobs_.front());
    jobs_.pop_front();
    lock.unlock();
    job();
  }
  // The stream is idle, so there is nothing to wait for, and nothing that could fail.
  if (trouble_.empty()) trouble_ = "the all-reduce failed: " + cause_;
  transport_.reset();
}

void Communicator::Connect(const Reduction& reduction) {
  if (reduction.ranks == 1 || transport_ != nullptr) return;
  phase_ = "while connecting";
  transport_ = device_.Connect(reduction.address, reduction.rank, reduction.ranks);
  WaitForTransport();
}

// Each rank's message is its micro-batches' weights. The first's begins with the order.
bool Communicator::Announce(Reduction& expected, std::vector<uint32_t>& order) {
  phase_ = "while exchanging weights";
  std::vector<std::vector<float*>> weights(expected.ranks);
  for (Reduction::Share& share : expected.shares) weights[share.rank].push_back(&share.weight);

  if (expected.ranks > 1) {
    const size_t count = order.size() + expected.shares.size();
    auto* host = workspace_.pinned_numbers.For<float>(count);
    auto* device = workspace_.numbers.For<float>(count);
    float* next = std::ranges::transform(order, host, [](uint32_t bucket) {
                    return static_cast<float>(bucket);
                  }).out;
    std::vector<Transport::Transfer> messages;
    for (uint32_t rank = 0; rank < expected.ranks; ++rank) {
      const float* begin = rank == 0 ? host : next;
      for (const float* weight : weights[rank]) *next++ = *weight;
      messages.push_back({rank, device + (begin - host), (next - begin) * sizeof(float)});
    }
    const Transport::Transfer own = messages[expected.rank];
    Transfers transfers;
    for (const Transport::Transfer& message : messages) {
      if (message.peer == expected.rank) continue;
      transfers.sends.push_back({message.peer, own.data, own.bytes});
      transfers.receives.push_back(message);
    }
    device_.Copy(device, host, count * sizeof(float), workspace_.stream);
    Exchange({&transfers, 1});
    device_.Copy(host, device, count * sizeof(float), workspace_.stream);
    WaitForStream();

    for (uint32_t& bucket : order) bucket = static_cast<uint32_t>(*host++);
    for (const std::vector<float*>& of_rank : weights) {
      for (float* weight : of_rank) *weight = *host++;
    }
  }
  return std::ranges::none_of(expected.shares,
                              [](const auto& share) { return std::isnan(share.weight); });
}

Script Communicator::Prepare(const Reduction& reduction, const Operands& operands,
                             std::span<const uint32_t> order) {
  phase_ = "while preparing";
  const Blocks& blocks = workspace_.blocks;
  const Schedule schedule(Buckets(blocks.count(), reduction.ranks), order, reduction.ranks,
                          reduction.shares);
  const bool ordered = !reduction.unordered || reduction.ranks == 1;
  const uint64_t scratch_floats = ordered ? schedule.scratch_blocks() * Blocks::kFloats : 0;
  const Arrays arrays{operands.gradients, operands.mean, workspace_.segments(),
                      workspace_.scratch.For<float>(scratch_floats),
                      workspace_.numbers.For<double>(blocks.segments().size())};
  workspace_.pinned_numbers.For<double>(blocks.segments().size());
  if (operands.preview) workspace_.pinned_weights.For<float>(reduction.shares.size());
  return workspace_.tables.Upload(workspace_.stream, [&] {
    return (ordered ? WriteScript : WriteUnorderedScript)(reduction, blocks, schedule, arrays,
                                                          workspace_.tables);
  });
}

void Communicator::Queue(const Script& script, ReadyBuckets* ready, bool in_lockstep) {
  const Stream stream = workspace_.stream;
  workspace_.callers->HoldUp(stream);
  for (const Script::Round& round : script.rounds) {
    phase_ = round.all_reduces.empty() ? "in the scatter and sum" : "in the sum";
    if (ready != nullptr) WaitUntil([&] { return ready->HoldUp(round.bucket, stream); });
    Launch(round.subtree_sums);
    Exchange(round.scatter);
    Launch(round.sums);
    for (const std::span<float> values : round.all_reduces) {
      OverLink([&] { transport_->AllReduce(values.data(), values.size(), stream); });
      WaitForTransport();
    }
    // An abort lets the stream run on, over what never arrived. A gather that is already there
    // hands that to the others as a mean. Only this rank's trouble then keeps it from counting.
    if (transport_ != nullptr && in_lockstep) WaitForStream();
    if (!round.gather.empty()) phase_ = "in the gather";
    Exchange(round.gather);
    if (round.squares.segment_count > 0) device_.Run(round.squares, stream);
  }
}

void Communicator::QueuePreview(const Reduction& reduction, const PreviewArrays& arrays,
                                ReadyBuckets& ready) {
  const Stream stream = workspace_.stream;
  const std::span weights(workspace_.pinned_weights.For<float>(0), reduction.shares.size());
  std::ranges::transform(reduction.shares, weights.begin(), &Reduction::Share::weight);
  device_.Copy(arrays.weights, weights.data(), weights.size_bytes(), stream);
  WaitUntil([&] { return ready.HoldUpUntilFinished(stream); });
  Exchange(WriteSlotExchanges(reduction, arrays));
  workspace_.preview->Record(stream);
}

Reduced Communicator::Collect(const Script& script) {
  const std::span squares(workspace_.pinned_numbers.For<double>(0), script.squares.size());
  device_.Copy(squares.data(), script.squares.data(), squares.size_bytes(), workspace_.stream);
  WaitForStream();
  Reduced reduced;
  for (const double sum : squares) {
    reduced.finite = reduced.finite && std::isfinite(sum);
    if (reduced.finite) reduced.squares.Add(sum);
  }
  return reduced;
}

void Communicator::Launch(std::span<const kernels::gpu::Sum> sums) {
  for (const kernels::gpu::Sum& sum : sums) {
    if (sum.segment_count > 0) device_.Run(sum, workspace_.stream);
  }
}

void Communicator::Exchange(std::span<const Transfers> exchanges) {
  for (const Transfers& transfers : exchanges) {
    if (queued_exchanges_ == kMostQueuedExchanges) WaitForStream();
    ++queued_exchanges_;
    OverLink([&] { transport_->Exchange(transfers.sends, transfers.receives, workspace_.stream); });
    WaitForTransport();
  }
}

void Communicator::WaitForTransport() {
  WaitUntil([&] { return OverLink([&] { return transport_->Poll(); }); });
}

void Communicator::WaitForStream() {
  queued_exchanges_ = 0;
  workspace_.progress->Record(workspace_.stream);
  WaitUntil([&] {
    // In this order, because a transfer that fails may let the stream go on.
    const bool happened = workspace_.progress->Happened();
    return (transport_ == nullptr || OverLink([&] { return transport_->Poll(); })) && happened;
  });
}

void Communicator::WaitUntil(const std::function<bool()>& is_over) {
  const Time since = Time::clock::now();
  while (!is_over()) {
    if (called_off_) throw Trouble(cause_);
    const Time now = Time::clock::now();
    if (is_wanted_ && now >= next_question_) {
      if (transport_ != nullptr && !is_wanted_())
        throw Trouble("its group is over, or a peer has held this trainer up");
      next_question_ = now + kBetweenQuestions;
    }
    if (now - since > kSpin) {
      std::this_thread::sleep_for(
          std::clamp((now - since) / kNapsPerWait, kShortestNap, kBetweenQuestions));
    }
  }
}

void Communicator::Abort(const std::string& cause) {
  trouble_ = std::string("the all-reduce failed ") + phase_ + ": " + cause;
  transport_.reset();
  workspace_.Drain();
}

}  // namespace paceline::device
