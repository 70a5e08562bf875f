#include "sim/trainer_process.h"

#include <algorithm>
#include <utility>

#include "core/worker/worker.h"
#include "proto/status.pb.h"

namespace paceline::sim {
namespace {

constexpr int kSigkill = 9;
constexpr int kSlowdown = 10;

}  // namespace

TrainerProcess::TrainerProcess(Trainers& all, Process& worker, uint32_t index)
    : all_(all),
      world_(all.world_),
      job_(all.job_),
      worker_(worker),
      index_(index),
      id_(all.processes_.size()),
      link_(worker.Attach(*this)),
      alive_(worker.alive()),
      script_(job_.script()) {}

void TrainerProcess::Send(const pb::Message& message, Slice payload) {
  if (!payload.empty() && !IsShared(payload)) Fail("was sent memory that it cannot map");
  // Messages to a trainer name no generation.
  pb::Status status;
  if (message.task().kind() == pb::Task::KIND_PROCEED ||
      message.task().kind() == pb::Task::KIND_FINISH) {
    worker_.node().Describe(status);
  }
  Later(inbound_, [this, message, payload = std::move(payload), generation = status.generation()] {
    if (running()) Receive(message, payload, generation);
  });
}

void TrainerProcess::Kill() {
  world_.After(world_.random().Lapse(10us, 20ms), [this] { Exit(-kSigkill); });
}

void TrainerProcess::Suffer(Trainers::Fault fault) {
  world_.Trace("trainer-{} of {} is struck", index_, worker_.name());
  if (fault == Trainers::Fault::kKill) Exit(-kSigkill);
  if (fault == Trainers::Fault::kHang) hung_ = true;
  if (fault == Trainers::Fault::kRaise) raises_ = true;
  if (fault == Trainers::Fault::kSlowDown) slow_ = true;
  if (fault == Trainers::Fault::kQuit) quits_ = true;
}

void TrainerProcess::Receive(const pb::Message& message, const Slice& payload,
                             uint64_t generation) {
  generation_ = std::max(generation_, generation);
  if (message.has_welcome()) {
    After(world_.random().Lapse(1ms, 200ms), [this] {
      pb::Message reply;
      *reply.mutable_declaration() = job_.declaration();
      reply.set_rewrites_outputs(!resident());
      reply.set_awaits_weights(!resident() && world_.random().Chance(0.8));
      Reply(std::move(reply));
    });
  } else if (message.has_placement()) {
    stretches_.resize(message.placement().floats() / kStretchFloats);
    declared_ = world_.now();
    if (script_) Log("trainer", static_cast<double>(id_));
    if (script_) RunScript();
  } else if (message.has_mapping()) {
    for (uint64_t at = 0; at < payload.size() / sizeof(float); at += kStretchFloats) {
      stretches_.at((message.mapping().offset() + at) / kStretchFloats) =
          payload.Floats({at, at + kStretchFloats});
    }
  } else if (message.has_found()) {
    OnFound(payload);
  } else if (message.has_pending()) {
    OnPending(RangeSet::FromBounds(message.pending().bounds()));
  } else if (message.has_cancel()) {
    GiveUp("reductions cancelled");
  } else if (const char* objection = Objection(message.task())) {
    Fail(objection);
  } else if (message.task().kind() == pb::Task::KIND_PROCEED) {
    Proceed(message.task());
  } else if (message.task().kind() == pb::Task::KIND_MEET) {
    Meet();
  } else if (message.task().kind() == pb::Task::KIND_REDUCE) {
    Reduce(message.task());
  } else if (IsOptimizerTask(message.task())) {
    DoOptimizerTask(message.task(), payload);
  } else {
    Start(message.task(), payload);
  }
}

const char* TrainerProcess::Objection(const pb::Task& task) const {
  if (busy_ || stretches_.empty()) return "was given a task out of turn";
  if (IsOptimizerTask(task) && task.kind() != pb::Task::KIND_APPLY) return nullptr;
  if (GoesBack(task)) return "was sent back to an earlier step";
  if (task.kind() == pb::Task::KIND_INITIALIZE) return nullptr;
  if (std::ranges::any_of(stretches_, &Slice::empty)) {
    return "was given a task without all the weights";
  }
  return IsOptimizerTask(task) || FitsScript(task) ? nullptr
                                                   : "was given a task that its program is not at";
}

// In `diloco`, it may go through a round's local steps several times.
bool TrainerProcess::GoesBack(const pb::Task& task) const {
  const auto is_local = [](const pb::Task& each) {
    return each.kind() == pb::Task::KIND_COMPUTE || each.kind() == pb::Task::KIND_APPLY;
  };
  if (!is_local(task) || !is_local(task_)) return task.step() < task_.step();
  return all_.reference_.RoundOf(task.step()) < all_.reference_.RoundOf(task_.step());
}

void TrainerProcess::ExpectWeights(uint64_t step, uint64_t digest, std::string_view complaint) {
  all_.async_checker_.ExpectWeights(
      generation_, step, digest,
      fmt::format("trainer-{} of {} {}", index_, worker_.name(), complaint));
}

void TrainerProcess::Log(const std::string& name, double value) {
  logged_[name] = value;
  pb::Message reply;
  (*reply.mutable_results()->mutable_logged())[name] = value;
  Reply(std::move(reply));
}

void TrainerProcess::Succeed(uint64_t step) {
  if (chief_) all_.chiefs_.emplace_back(step, logged_);
  Exit(kExitSucceeded);
}

void TrainerProcess::Raise() {
  pb::Message reply;
  reply.set_error(kRaised);
  Reply(std::move(reply));
  After(world_.random().Lapse(1ms, 100ms), [this] { Exit(kExitFailed); });
}

void TrainerProcess::Reply(pb::Message message, Slice payload) {
  Later(outbound_, [this, message = std::move(message), payload = std::move(payload)] {
    worker_.Post([this, message, payload] { worker_.Deliver(link_, message, payload); });
  });
}

void TrainerProcess::Exit(int status) {
  if (!alive_) return;
  Stop();
  world_.Trace("trainer-{} of {} exits with {}", index_, worker_.name(), status);
  Later(outbound_, [this, status] {
    worker_.Post([this, status] {
      worker_.Detach(link_);
      static_cast<Worker&>(worker_.node()).OnTrainerExit(link_, {status, "ended"});
    });
  });
}

void TrainerProcess::Stop() {
  alive_ = false;
  stretches_.clear();
  output_ = {};
}

void TrainerProcess::Later(Time& last, std::function<void()> action) {
  last = std::max(last, world_.now() + world_.random().Lapse(5us, 200us));
  world_.At(last, std::move(action));
}

Duration TrainerProcess::Third() {
  return world_.random().Lapse(job_.compute() / 4, job_.compute() / 3) * (slow_ ? kSlowdown : 1);
}

void TrainerProcess::Fail(std::string_view what) {
  world_.Fail("trainer-{} of {} {}", index_, worker_.name(), what);
}

}  // namespace paceline::sim
