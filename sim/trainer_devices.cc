// A simulated trainer whose model is resident: its device's memory, and reductions among devices.
#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "core/base/exact_sum.h"
#include "kernels/mean.h"
#include "sim/trainer_process.h"

namespace paceline::sim {
namespace {

constexpr Duration kAliveInterval = 200ms;
constexpr float kUnreadable = std::numeric_limits<float>::quiet_NaN();

}  // namespace

void TrainerProcess::ForEachResident(const std::function<void(uint32_t, Range)>& visit) const {
  for (uint32_t i = 0; i < job_.layout().tensors().size(); ++i) {
    if (IsResident(job_.declaration(), InfoOf(job_.declaration(), i))) {
      visit(i, job_.layout().tensors()[i]);
    }
  }
}

void TrainerProcess::Upload(bool all) {
  std::vector<float> fresh = ReadWeights();
  if (!all && !device_.weights.empty()) {
    ForEachResident([&](uint32_t, Range tensor) {
      std::copy_n(&device_.weights[tensor.begin], tensor.size(), &fresh[tensor.begin]);
    });
  }
  device_.weights = std::move(fresh);
}

void TrainerProcess::Download(float* weights) const {
  ForEachResident([&](uint32_t, Range tensor) {
    std::copy_n(&device_.weights[tensor.begin], tensor.size(), weights + tensor.begin);
  });
}

void TrainerProcess::KeepGradient(float* output) {
  std::erase_if(device_.gradients, [&](const auto& entry) {
    return entry.first.first != task_.step() || task_.recompute();
  });
  if (task_.recompute()) device_.folded.clear();
  // As the real device does, it forgets a sum that has this micro-batch in it.
  const uint32_t micro_batch = task_.micro_batch();
  if (std::exchange(device_.folded_step, task_.step()) != task_.step()) device_.folded.clear();
  std::erase_if(device_.folded, [&](Range sum) {
    if (!sum.Contains({micro_batch, micro_batch + 1})) return false;
    for (uint32_t i = sum.begin; i < sum.end; ++i) device_.gradients.erase({task_.step(), i});
    return true;
  });
  if (task_.folds() > 0) {
    const Range sum{micro_batch - task_.folds(), micro_batch + 1};
    for (uint32_t i = sum.begin; i < micro_batch; ++i) {
      if (!device_.gradients.contains({task_.step(), i})) Fail("was to fold a gradient it lacks");
    }
    device_.folded.push_back(sum);
    world_.Count("sums on devices");
  }
  device_.gradients[{task_.step(), task_.micro_batch()}] = {output,
                                                            output + job_.layout().floats()};
  ForEachResident([&](uint32_t, Range tensor) {
    std::fill_n(output + tensor.begin, tensor.size(), kUnreadable);
  });
}

void TrainerProcess::Meet() {
  busy_ = true;
  After(world_.random().Lapse(10us, 20ms), [this] {
    pb::Outcome outcome;
    outcome.set_data(std::to_string(world_.random().Bits()));
    EndMeeting(std::move(outcome));
  });
}

void TrainerProcess::Reduce(const pb::Task& task) {
  const pb::Reduction& reduction = task.reduction();
  busy_ = true;
  device_.reducing = true;
  device_.summed_step = 0;
  const uint64_t number = ++device_.reductions;
  const auto [joined, first] =
      all_.ranks_.try_emplace({reduction.address(), reduction.rank()}, this);
  if (joined->second != this) return Fail("took another's rank in a communicator");

  for (const Range sum : device_.folded) {
    const auto shares = reduction.shares().begin();
    const uint64_t own =
        device_.folded_step != task.step()
            ? 0
            : std::count_if(shares + static_cast<int>(sum.begin),
                            shares + static_cast<int>(sum.end),
                            [&](const auto& share) { return share.rank() == reduction.rank(); });
    if (own > 0 && own < sum.size())
      return Fail("was asked for a part of a sum that it has folded");
  }
  Trainers::Round& round = all_.rounds_[{reduction.address(), task.step()}];
  for (uint32_t i = 0; std::cmp_less(i, reduction.shares_size()); ++i) {
    if (reduction.shares(static_cast<int>(i)).rank() != reduction.rank()) continue;
    const auto gradient = device_.gradients.find({task.step(), i});
    if (gradient == device_.gradients.end()) return Fail("was asked for a gradient that it lacks");
    round.gradients[i] = gradient->second;
  }
  round.ranks.emplace_back(this, number);
  StayAlive(number, world_.now() + FromSeconds(reduction.timeout_seconds()));
  if (round.ranks.size() < reduction.ranks()) return;

  // A rank that has given up, or died, may have sent all that some of the others need.
  const auto is_in = [](const auto& rank) { return rank.first->IsReducing(rank.second); };
  const bool whole = std::ranges::all_of(round.ranks, is_in);
  for (const auto& [trainer, its_number] : round.ranks) {
    if (!whole && world_.random().Chance(0.5)) continue;
    trainer->After(world_.random().Lapse(10us, 2ms), [=, trainer = trainer, its = its_number] {
      if (trainer->IsReducing(its)) trainer->Sum(task);
    });
  }
}

bool TrainerProcess::IsReducing(uint64_t number) const {
  return running() && device_.reducing && device_.reductions == number;
}

void TrainerProcess::StayAlive(uint64_t number, Time deadline) {
  After(kAliveInterval, [this, number, deadline] {
    if (!IsReducing(number)) return;
    if (world_.now() > deadline) return GiveUp("reductions timed out");
    pb::Message reply;
    reply.set_alive(true);
    Reply(std::move(reply));
    StayAlive(number, deadline);
  });
}

void TrainerProcess::GiveUp(const char* why) {
  if (!device_.reducing) return;
  world_.Count(why);
  pb::Outcome outcome;
  outcome.set_trouble(why);
  EndMeeting(std::move(outcome));
}

void TrainerProcess::Sum(const pb::Task& task) {
  device_.mean.assign(job_.layout().floats(), kUnreadable);
  if (std::exchange(raises_, false)) return GiveUp("reductions broken");
  const pb::Reduction& reduction = task.reduction();
  const Trainers::Round& round = all_.rounds_.at({reduction.address(), task.step()});
  double total = 0;
  for (const pb::Reduction::Share& share : reduction.shares()) total += share.weight();

  ExactSum squares;
  pb::Outcome outcome;
  ForEachResident([&](uint32_t tensor, Range range) {
    for (uint64_t begin = range.begin; begin < range.end;) {
      const uint64_t floats = std::min(kBlockFloats - begin % kBlockFloats, range.end - begin);
      std::vector<kernels::Term> terms;
      for (const auto& [micro_batch, gradient] : round.gradients) {
        const pb::Reduction::Share& share = reduction.shares(static_cast<int>(micro_batch));
        if (share.weight() == 0 || std::ranges::binary_search(share.absent(), tensor)) continue;
        terms.push_back({micro_batch, share.weight(), &gradient[begin]});
      }
      if (terms.empty()) return;
      const double sum = kernels::MeanAndSquares({terms, total}, floats, &device_.mean[begin]);
      // Each block is measured by one rank.
      if (all_.ranks_.at({reduction.address(), begin / kBlockFloats % reduction.ranks()}) == this) {
        std::isfinite(sum) ? squares.Add(sum) : outcome.set_nonfinite(true);
      }
      begin += floats;
    }
  });
  outcome.mutable_squares()->Assign(squares.digits().begin(), squares.digits().end());
  device_.summed_step = task.step();
  world_.Count("reductions on devices");
  EndMeeting(std::move(outcome));
}

void TrainerProcess::EndMeeting(pb::Outcome outcome) {
  busy_ = device_.reducing = false;
  pb::Message reply;
  *reply.mutable_outcome() = std::move(outcome);
  Reply(std::move(reply));
}

void TrainerProcess::ApplyOnDevice(const pb::Task& task) {
  if (std::exchange(device_.summed_step, 0) != task.step()) {
    return Fail("was told to apply a step whose sum it lacks");
  }
  kernels::Clip clip{.scale = task.scale()};
  if (const double limit = job_.declaration().clip_grad_value(); limit > 0) {
    clip.limit = static_cast<float>(limit);
  }
  kernels::StoreClipped(device_.mean.data(), clip, device_.mean.size(), device_.mean.data());
  Apply(task, device_.weights.data(), device_.mean.data());
}

// The copy may take many steps, and now and then it fails.
void TrainerProcess::Capture(const pb::Task& task) {
  SendShare();
  device_.captured = job_.SaveResident(momentum_, device_.weights, task.data());
  EndMeeting({});
  const Duration longest = world_.random().Chance(0.3) ? 20 * job_.compute() : Duration(1ms);
  After(world_.random().Lapse(10us, longest + 10us), [this, number = ++device_.captures] {
    if (number == device_.captures) SendShare();
  });
}

void TrainerProcess::SendShare() {
  const std::optional<std::string> share = std::exchange(device_.captured, std::nullopt);
  if (!share) return;
  const bool fails = std::exchange(raises_, false);
  world_.Count(fails ? "late saves that failed" : "late saves");
  pb::Message reply;
  reply.mutable_snapshot();
  Reply(std::move(reply), fails ? Slice() : Shared(*share));
}

}  // namespace paceline::sim
