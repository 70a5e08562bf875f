#include "sim/census.h"

#include <ctime>
#include <vector>

#include "sim/rig.h"

namespace paceline::sim {
namespace {

// Before these steps the workers join, and the one after them brings the last checkpoint.
constexpr Range kCountedSteps{10, 30};

double ProcessorSeconds() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) / 1e9;
}

class Enumerator final : public Observer {
 public:
  Enumerator(Rig& rig, uint32_t kills)
      : rig_(rig),
        kills_(kills),
        share_(1 / static_cast<double>(kCountedSteps.size() * rig.job.spec().micro_batches())) {
    rig.world.Observe(*this);
  }

  void OnSend(Process& from, const pb::Message& message, const Slice& /*payload*/) override {
    Count(from, message);
    if (message.decision().step() > committed_) OnCommit(message.decision().step());
  }
  void OnReceive(Process& at, const pb::Message& message, const Slice& /*payload*/) override {
    Count(at, message);
  }
  void OnAdvanced(Process& process) override {
    if (Spending* spending = SpendingOf(process)) spending->wake_ups += share_;
  }
  void OnEnter(Process& process) override {
    if (process.role() != pb::ROLE_WORKER) entered_ = ProcessorSeconds();
  }
  void OnLeave(Process& process) override {
    if (Spending* spending = SpendingOf(process)) {
      spending->seconds += (ProcessorSeconds() - entered_) * share_;
    }
  }

  [[nodiscard]] const Census& census() const { return census_; }

 private:
  [[nodiscard]] bool counting() const {
    return kCountedSteps.begin <= committed_ && committed_ < kCountedSteps.end;
  }

  // Null for what is not counted.
  Spending* SpendingOf(const Process& process) {
    if (!counting() || process.role() == pb::ROLE_WORKER) return nullptr;
    if (process.role() == pb::ROLE_COORDINATOR) return &census_.coordinator;
    return process.identity().index == 0 ? &census_.leader : &census_.server;
  }

  void Count(const Process& process, const pb::Message& message) {
    Spending* spending = SpendingOf(process);
    if (spending == nullptr) return;
    spending->messages += share_;
    spending->bytes += static_cast<double>(message.ByteSizeLong()) * share_;
  }

  // A worker dies in every other step, in the middle of its micro-batch.
  void OnCommit(uint64_t step) {
    committed_ = step;
    if (!counting() || step % 2 != 0 || kills_ == 0) return;
    --kills_;
    rig_.world.After(rig_.job.compute() / 2, [this] {
      std::vector<Process*> workers = rig_.cluster.Living();
      std::erase_if(workers, [](const Process* each) { return each->role() != pb::ROLE_WORKER; });
      if (!workers.empty()) rig_.world.random().Pick(workers)->Kill();
    });
  }

  Rig& rig_;
  uint32_t kills_;
  double share_;  // Of one worker and step in the whole.
  uint64_t committed_ = 0;
  double entered_ = 0;
  Census census_;
};

}  // namespace

Census TakeCensus(uint32_t workers, uint32_t kills) {
  const Job job(Job::Plain{.workers = workers, .steps = kCountedSteps.end + 1});
  Rig rig(job, /*key=*/workers, /*chance_of_calm=*/kills == 0 ? 1 : 0, /*tracer=*/{});
  Enumerator enumerator(rig, kills);
  const Report report = rig.Run();
  Census census = enumerator.census();
  census.violation = report.violation;
  return census;
}

}  // namespace paceline::sim
