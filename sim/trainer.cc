#include "sim/trainer.h"

#include <algorithm>
#include <utility>

#include "core/worker/worker.h"

namespace paceline::sim {
namespace {

constexpr int kSigkill = 9;
constexpr int kSlowdown = 10;

}  // namespace

class TrainerProcess final : public Port {
 public:
  TrainerProcess(Trainers& all, Process& worker, uint32_t index)
      : all_(all),
        world_(all.world_),
        job_(all.job_),
        worker_(worker),
        index_(index),
        link_(worker.Attach(*this)),
        alive_(worker.alive()) {}

  void Send(const pb::Message& message, Slice payload) override {
    if (!payload.empty() && !IsShared(payload)) Fail("was sent memory that it cannot map");
    Later(inbound_, [this, message, payload = std::move(payload)] {
      if (running()) Receive(message, payload);
    });
  }
  void Close() override { Stop(); }
  void Abort(Duration /*notice*/) override { Stop(); }

  // It goes on for a moment, as a real process may.
  void Kill() {
    world_.After(world_.random().Lapse(10us, 20ms), [this] { Exit(-kSigkill); });
  }

  void Suffer(Trainers::Mishap mishap) {
    world_.Trace("trainer-{} of {} is struck", index_, worker_.name());
    if (mishap == Trainers::Mishap::kKill) Exit(-kSigkill);
    if (mishap == Trainers::Mishap::kHang) hung_ = true;
    if (mishap == Trainers::Mishap::kRaise) raises_ = true;
    if (mishap == Trainers::Mishap::kSlowDown) slow_ = true;
  }

  [[nodiscard]] bool running() const { return alive_ && !hung_; }
  [[nodiscard]] const Process& worker() const { return worker_; }
  [[nodiscard]] LinkId link() const { return link_; }

 private:
  void Receive(const pb::Message& message, const Slice& payload) {
    if (message.has_welcome()) {
      After(world_.random().Lapse(1ms, 200ms), [this] {
        pb::Message reply;
        *reply.mutable_declaration() = job_.declaration();
        Reply(std::move(reply));
      });
    } else if (message.has_placement()) {
      stretches_.resize(message.placement().floats() / kStretchFloats);
    } else if (message.has_mapping()) {
      for (uint64_t at = 0; at < payload.size() / sizeof(float); at += kStretchFloats) {
        stretches_.at((message.mapping().offset() + at) / kStretchFloats) =
            payload.Floats({at, at + kStretchFloats});
      }
    } else {
      Start(message.task(), payload);
    }
  }

  void Start(const pb::Task& task, const Slice& output) {
    if (busy_ || stretches_.empty()) return Fail("was given a task out of turn");
    if (task.step() < task_.step()) return Fail("was sent back to an earlier step");
    if (task.kind() != pb::Task::KIND_INITIALIZE &&
        std::ranges::any_of(stretches_, &Slice::empty)) {
      return Fail("was given a task without all the weights");
    }
    busy_ = true;
    task_ = task;
    output_ = output;
    digest_ = 0;
    After(Third(), [this] {
      Compute(0);
      After(Third(), [this] {
        Compute(1);
        After(Third(), [this] { Complete(); });
      });
    });
  }

  // One half of every block, so that each shard's part can tear.
  void Compute(size_t half) {
    for (size_t i = half; i < stretches_.size(); i += 2) {
      const uint64_t begin = i * kStretchFloats;
      if (task_.kind() == pb::Task::KIND_INITIALIZE) {
        job_.Initialize(task_, begin, output_.floats() + begin);
        continue;
      }
      digest_ += Job::Digest(begin, stretches_[i].floats());
      if (task_.kind() == pb::Task::KIND_COMPUTE) {
        job_.Differentiate(task_, begin, stretches_[i].floats(), output_.floats() + begin);
      }
    }
  }

  void Complete() {
    busy_ = false;
    output_ = {};
    pb::Message reply;
    if (Raises()) {
      reply.set_error(kRaised);
      Reply(std::move(reply));
      return After(world_.random().Lapse(1ms, 100ms), [this] { Exit(kExitFailed); });
    }
    *reply.mutable_outcome() = job_.OutcomeOf(task_, digest_);
    Reply(std::move(reply));
    if (task_.kind() != pb::Task::KIND_FINISH) return;
    After(world_.random().Lapse(1ms, 100ms), [this] {
      if (task_.chief() && digest_ == all_.reference_.at(job_.steps()).digest) {
        all_.chief_finished_ = true;
      }
      Exit(kExitSucceeded);
    });
  }

  bool Raises() {
    if (task_.kind() != pb::Task::KIND_COMPUTE) return raises_;
    if (job_.doomed_step() == task_.step() && task_.micro_batch() == 0) return true;
    if (digest_ != all_.reference_.at(task_.weights_step()).digest) {
      // Torn weights can make a user's code raise, and that must not count against the job.
      world_.Count("torn weights read");
      return world_.random().Chance(0.02);
    }
    return raises_ && ++all_.raised_[{task_.step(), task_.micro_batch()}] <= 2;
  }

  void Reply(pb::Message message) {
    Later(outbound_, [this, message = std::move(message)] {
      worker_.Post([this, message] { worker_.Deliver(link_, message, {}); });
    });
  }

  void Exit(int status) {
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

  void Stop() {
    alive_ = false;
    stretches_.clear();
    output_ = {};
  }

  // Keeps the order of all that goes one way, whose latest arrival is `last`.
  void Later(Time& last, std::function<void()> action) {
    last = std::max(last, world_.now() + world_.random().Lapse(5us, 200us));
    world_.At(last, std::move(action));
  }

  template <typename Action>
  void After(Duration delay, Action action) {
    world_.After(delay, [this, action] {
      if (running()) action();
    });
  }

  Duration Third() {
    return world_.random().Lapse(job_.compute() / 4, job_.compute() / 3) * (slow_ ? kSlowdown : 1);
  }

  void Fail(std::string_view what) {
    world_.Fail("trainer-{} of {} {}", index_, worker_.name(), what);
  }

  Trainers& all_;
  World& world_;
  const Job& job_;
  Process& worker_;
  uint32_t index_;
  LinkId link_;
  Time inbound_{};
  Time outbound_{};

  bool alive_;
  bool hung_ = false;
  bool raises_ = false;
  bool slow_ = false;

  std::vector<Slice> stretches_;  // Of the weights.
  bool busy_ = false;
  pb::Task task_;
  Slice output_;
  uint64_t digest_ = 0;
};

class Trainers::Host final : public TrainerHost {
 public:
  Host(Trainers& all, Process& worker) : all_(all), worker_(worker) {}

  absl::StatusOr<LinkId> Start(uint32_t index, const pb::Workers& /*spec*/) override {
    TrainerProcess& trainer =
        *all_.processes_.emplace_back(std::make_unique<TrainerProcess>(all_, worker_, index));
    started_[trainer.link()] = &trainer;
    return trainer.link();
  }
  void Kill(LinkId trainer) override { started_.at(trainer)->Kill(); }

 private:
  Trainers& all_;
  Process& worker_;
  std::map<LinkId, TrainerProcess*> started_;
};

Trainers::Trainers(World& world, const Job& job, const Reference& reference)
    : world_(world), job_(job), reference_(reference) {}
Trainers::~Trainers() = default;

TrainerHost& Trainers::HostFor(Process& worker) {
  return *hosts_.emplace_back(std::make_unique<Host>(*this, worker));
}

bool Trainers::Strike(Mishap mishap, const Process* worker) {
  std::vector<TrainerProcess*> running;
  std::vector<TrainerProcess*> own;
  for (const auto& trainer : processes_) {
    if (!trainer->running()) continue;
    running.push_back(trainer.get());
    if (&trainer->worker() == worker) own.push_back(trainer.get());
  }
  if (running.empty()) return false;
  world_.random().Pick(own.empty() ? running : own)->Suffer(mishap);
  return true;
}

}  // namespace paceline::sim
