#include "sim/trainer.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <utility>

#include "core/worker/worker.h"
#include "proto/status.pb.h"

namespace paceline::sim {
namespace {

constexpr int kSigkill = 9;
constexpr int kSlowdown = 10;
// Far more than it takes the coordinator to hear of a trainer, with nothing wrong.
constexpr Duration kNewsDelay = 20ms;

}  // namespace

class TrainerProcess final : public Port {
 public:
  TrainerProcess(Trainers& all, Process& worker, uint32_t index)
      : all_(all),
        world_(all.world_),
        job_(all.job_),
        worker_(worker),
        index_(index),
        id_(all.processes_.size()),
        link_(worker.Attach(*this)),
        alive_(worker.alive()),
        script_(job_.script()) {}

  void Send(const pb::Message& message, Slice payload) override {
    if (!payload.empty() && !IsShared(payload)) Fail("was sent memory that it cannot map");
    // Messages to a trainer name no generation.
    pb::Status status;
    if (message.task().kind() == pb::Task::KIND_PROCEED) worker_.node().Describe(status);
    Later(inbound_,
          [this, message, payload = std::move(payload), generation = status.generation()] {
            if (running()) Receive(message, payload, generation);
          });
  }
  [[nodiscard]] bool shares_memory() const override { return true; }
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
    if (mishap == Trainers::Mishap::kQuit) quits_ = true;
  }

  [[nodiscard]] bool running() const { return alive_ && !hung_; }
  [[nodiscard]] const Process& worker() const { return worker_; }
  [[nodiscard]] LinkId link() const { return link_; }

 private:
  void Receive(const pb::Message& message, const Slice& payload, uint64_t generation) {
    if (message.has_welcome()) {
      After(world_.random().Lapse(1ms, 200ms), [this] {
        pb::Message reply;
        *reply.mutable_declaration() = job_.declaration();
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
    } else if (const char* objection = Objection(message.task())) {
      Fail(objection);
    } else if (message.task().kind() == pb::Task::KIND_PROCEED) {
      Proceed(message.task(), generation);
    } else if (IsChore(message.task())) {
      DoChore(message.task(), payload);
    } else {
      Start(message.task(), payload);
    }
  }

  [[nodiscard]] const char* Objection(const pb::Task& task) const {
    if (busy_ || stretches_.empty()) return "was given a task out of turn";
    if (task.kind() == pb::Task::KIND_SAVE || task.kind() == pb::Task::KIND_LOAD) return nullptr;
    if (task.step() < task_.step()) return "was sent back to an earlier step";
    if (task.kind() == pb::Task::KIND_INITIALIZE) return nullptr;
    if (std::ranges::any_of(stretches_, &Slice::empty)) {
      return "was given a task without all the weights";
    }
    return IsChore(task) || FitsScript(task) ? nullptr
                                             : "was given a task that its program is not at";
  }

  [[nodiscard]] bool FitsScript(const pb::Task& task) const {
    if (!script_)
      return task.kind() == pb::Task::KIND_COMPUTE || task.kind() == pb::Task::KIND_FINISH;
    const pb::Stage& stage = script_->stage();
    const uint64_t end = stage.step() + stage.steps();
    switch (task.kind()) {
      case pb::Task::KIND_COMPUTE:
        return stage.step() < task.step() && task.step() <= end;
      case pb::Task::KIND_ONCE:
        return stage.kind() == pb::Stage::KIND_ONCE && task.step() == end;
      case pb::Task::KIND_PROCEED:
        return task.step() >= end;
      default:
        return false;
    }
  }

  void Proceed(const pb::Task& task, uint64_t generation) {
    task_ = task;
    const bool call = script_->stage().kind() == pb::Stage::KIND_ONCE;
    if (call) {
      if (!Script::WasMadeAt(task.data(), all_.reference_.at(script_->stage().step()).digest)) {
        return Fail("got the result of a call that was made at other weights");
      }
      const auto known = all_.results_.try_emplace({generation, script_->index()}, task.data());
      if (known.first->second != task.data()) return Fail("got another result than the others");
      if (known.second) world_.Count("calls that counted");
    }
    chief_ = task.chief() && (chief_ || !call);
    script_->Proceed(task.data());
    RunScript();
  }

  // The user's code between two stages.
  void RunScript() {
    busy_ = true;
    After(world_.random().Lapse(10us, Third()), [this] {
      if (raises_) return Raise();
      if (script_->ended()) return EndScript();
      if (quits_) {
        all_.chief_quit_ = all_.chief_quit_ || chief_;
        return Succeed(script_->stage().step());
      }
      if (all_.tempting_ && chief_ && HasWitness()) {
        all_.tempting_ = false;
        world_.Count("chiefs that quit among others");
        return Exit(kExitSucceeded);
      }
      busy_ = false;
      pb::Message reply;
      *reply.mutable_stage() = script_->stage();
      Reply(std::move(reply));
    });
  }

  void EndScript() {
    digest_ = 0;
    Compute(0);
    Compute(1);
    const uint64_t step = script_->stage().step();
    if (digest_ != all_.reference_.at(step).digest) return Fail("ends without the final weights");
    Log("loss", Job::LossOf(digest_));
    After(world_.random().Lapse(1ms, 100ms), [this, step] { Succeed(step); });
  }

  [[nodiscard]] bool HasWitness() const {
    return std::ranges::any_of(all_.processes_, [&](const auto& other) {
      return other.get() != this && other->running() &&
             other->declared_ < world_.now() - kNewsDelay;
    });
  }

  void Log(const std::string& name, double value) {
    logged_[name] = value;
    pb::Message reply;
    (*reply.mutable_results()->mutable_logged())[name] = value;
    Reply(std::move(reply));
  }

  void Succeed(uint64_t step) {
    if (chief_) all_.chiefs_.emplace_back(step, logged_);
    Exit(kExitSucceeded);
  }

  void Raise() {
    pb::Message reply;
    reply.set_error(kRaised);
    Reply(std::move(reply));
    After(world_.random().Lapse(1ms, 100ms), [this] { Exit(kExitFailed); });
  }

  void Start(const pb::Task& task, const Slice& output) {
    busy_ = true;
    task_ = task;
    output_ = output;
    digest_ = 0;
    retracts_ = false;
    After(Third(), [this] {
      Compute(0);
      if (task_.offer()) Offer();
      if (task_.kind() != pb::Task::KIND_COMPUTE) return GoOn();
      LookUp();
    });
  }

  void GoOn() {
    After(Third(), [this] {
      Compute(1);
      if (retracts_) output_.floats()[0] = first_float_;
      After(Third(), [this] { Complete(); });
    });
  }

  // Of the stretches that are done. Now and then one is wrong, until later.
  void Offer() {
    retracts_ = world_.random().Chance(0.2);
    if (retracts_) first_float_ = std::exchange(output_.floats()[0], 1e9F);
    for (size_t i = 0; i < stretches_.size(); i += 2) {
      if (world_.random().Chance(0.3)) continue;
      pb::Message reply;
      reply.mutable_offer()->set_begin(i * kStretchFloats);
      reply.mutable_offer()->set_end((i + 1) * kStretchFloats);
      Reply(std::move(reply));
    }
  }

  void LookUp() {
    RowUse& use = rows_.emplace(job_.declaration(), task_);
    if (use.floats == 0) {
      use.Differentiate({});
      return GoOn();
    }
    pb::Message reply;
    reply.mutable_lookup()->set_offset(lookup_offset_ = world_.random().Between(0, 99));
    for (size_t table = 0; table < use.ids.size(); ++table) {
      pb::Lookup::List& list = *reply.mutable_lookup()->add_lists();
      list.set_tensor(use.tensors[table]);
      list.set_ids(use.ids[table].data(), use.ids[table].size() * sizeof(uint64_t));
    }
    looking_up_ = true;
    Reply(std::move(reply));
  }

  void OnFound(const Slice& buffer) {
    if (!std::exchange(looking_up_, false)) return Fail("got rows that it had not asked for");
    rows_->Differentiate({buffer.floats() + lookup_offset_, rows_->floats});
    GoOn();
  }

  // Always in the same memory, so that a worker which keeps it is found out.
  Slice Payload(std::span<const std::byte> first, std::span<const std::byte> second) {
    const size_t size = first.size() + second.size();
    if (payload_.size() < size) payload_ = HeapSlice(2 * size);
    std::ranges::copy(second, std::ranges::copy(first, payload_.bytes().begin()).out);
    return payload_.Sub(0, size);
  }

  Slice PackRows(pb::Outcome& outcome) {
    (*outcome.mutable_logged())["rows"] = Job::LossOf(rows_->digest);
    std::vector<uint64_t> ids;
    for (const std::vector<uint64_t>& list : rows_->ids) {
      outcome.add_rows(list.size());
      ids.insert(ids.end(), list.begin(), list.end());
    }
    return Payload(std::as_bytes(std::span(ids)), std::as_bytes(std::span(rows_->gradients)));
  }

  void DoChore(const pb::Task& task, const Slice& payload) {
    busy_ = true;
    if (task.kind() == pb::Task::KIND_APPLY) task_ = task;
    After(world_.random().Lapse(10us, slow_ ? 5s : 1ms), [this, task, payload] {
      momentum_.resize(job_.layout().floats());
      if (task.kind() == pb::Task::KIND_APPLY) Apply(task, payload.floats());
      if (task.kind() == pb::Task::KIND_LOAD) {
        std::memcpy(momentum_.data(), payload.floats(), payload.size() - 1);
      }
      world_.Count(task.kind() == pb::Task::KIND_APPLY ? "own updates" : "own states moved");
      After(world_.random().Lapse(10us, 1ms), [this, saves = task.kind() == pb::Task::KIND_SAVE] {
        busy_ = false;
        const std::string state = saves ? Job::SaveOwn(momentum_) : "";
        pb::Message reply;
        reply.mutable_outcome();
        Reply(std::move(reply), Payload(std::as_bytes(std::span(state)), {}));
      });
    });
  }

  // Only the first group is ever its own.
  void Apply(const pb::Task& task, float* weights) {
    for (uint32_t i = 0; i < job_.layout().tensors().size(); ++i) {
      const pb::TensorInfo& info = InfoOf(job_.declaration(), i);
      if (info.kind() != pb::TensorInfo::KIND_PARAMETER || info.group() != 0 ||
          std::ranges::count(task.absent(), i) > 0) {
        continue;
      }
      Job::ApplyOwn(job_.layout().tensors()[i], task.data().c_str(),
                    weights + job_.layout().floats(), weights, momentum_.data());
    }
  }

  // One half of every block, so that each shard's part can tear.
  void Compute(size_t half) {
    for (size_t i = half; i < stretches_.size(); i += 2) {
      const uint64_t begin = i * kStretchFloats;
      if (task_.kind() == pb::Task::KIND_INITIALIZE) {
        job_.Initialize(task_, begin, output_.floats());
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
    if (Raises()) return Raise();
    if (quits_ && world_.random().Chance(0.1)) return Exit(kExitSucceeded);
    pb::Message reply;
    *reply.mutable_outcome() = job_.OutcomeOf(task_, digest_);
    if (task_.kind() == pb::Task::KIND_ONCE) {
      reply.mutable_outcome()->set_data(Script::ResultOf(digest_, id_));
    }
    reply.mutable_outcome()->set_retract(retracts_);
    Slice rows =
        task_.kind() == pb::Task::KIND_COMPUTE ? PackRows(*reply.mutable_outcome()) : Slice();
    Reply(std::move(reply), std::move(rows));
    if (task_.kind() != pb::Task::KIND_FINISH) return;
    chief_ = task_.chief() && digest_ == all_.reference_.at(all_.reference_.steps()).digest;
    logged_["loss"] = Job::LossOf(digest_);
    After(world_.random().Lapse(1ms, 100ms), [this] { Succeed(task_.step()); });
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

  void Reply(pb::Message message, Slice payload = {}) {
    Later(outbound_, [this, message = std::move(message), payload = std::move(payload)] {
      worker_.Post([this, message, payload] { worker_.Deliver(link_, message, payload); });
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
  uint64_t id_;
  LinkId link_;
  Time inbound_{};
  Time outbound_{};

  bool alive_;
  bool hung_ = false;
  bool raises_ = false;
  bool slow_ = false;
  bool quits_ = false;

  std::optional<Script> script_;
  Time declared_ = kNever;
  bool chief_ = false;  // Ever since its last step.
  std::map<std::string, double> logged_;

  std::vector<Slice> stretches_;  // Of the weights.
  bool busy_ = false;
  pb::Task task_;
  Slice output_;
  uint64_t digest_ = 0;
  bool retracts_ = false;
  float first_float_ = 0;
  std::optional<RowUse> rows_;
  bool looking_up_ = false;
  uint64_t lookup_offset_ = 0;
  Slice payload_;
  std::vector<float> momentum_;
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
  pb::Costs MeasureCosts() override {
    pb::Costs costs;
    costs.set_row(static_cast<double>(all_.world_.random().Between(0, 100)));
    costs.set_message(static_cast<double>(all_.world_.random().Between(0, 100)));
    return costs;
  }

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

bool Trainers::ChiefEndedWith(const pb::Result& result) const {
  const std::map<std::string, double> metrics(result.metrics().begin(), result.metrics().end());
  return std::ranges::count(chiefs_, std::pair(result.step(), metrics)) > 0;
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
