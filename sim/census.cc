#include "sim/census.h"

#include <algorithm>
#include <ctime>
#include <vector>

#include "sim/rig.h"

namespace paceline::sim {
namespace {

// Before these steps the workers join, and the one after them brings the last checkpoint.
constexpr Range kCountedSteps{10, 30};
// Every member of a group handles every outcome, so its steps take far longer to simulate.
constexpr Range kCountedStepsOfAGroup{6, 14};

double ProcessorSeconds() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) / 1e9;
}

class Enumerator final : public Observer {
 public:
  Enumerator(Rig& rig, Range steps, uint32_t kills)
      : rig_(rig),
        steps_(steps),
        kills_(kills),
        share_(1 / static_cast<double>(steps.size() * rig.job.spec().micro_batches())) {
    rig.world.Observe(*this);
  }

  void OnSend(Process& from, const pb::Message& message, const Slice& /*payload*/) override {
    if (message.has_decision()) leader_ = &from;
    Count(from, message);
    if (message.decision().step() > committed_) OnCommit(message.decision().step());
  }
  void OnReceive(Process& at, const pb::Message& message, const Slice& /*payload*/) override {
    Count(at, message);
  }
  void OnAdvanced(Process& process) override {
    if (Spending* spending = SpendingOf(process)) {
      spending->wake_ups += share_;
      spending->links = std::max(spending->links, process.links());
    }
  }
  void OnEnter(Process& process) override {
    if (IsCounted(process)) entered_ = ProcessorSeconds();
  }
  void OnLeave(Process& process) override {
    if (Spending* spending = SpendingOf(process)) {
      spending->seconds += (ProcessorSeconds() - entered_) * share_;
    }
  }

  [[nodiscard]] const Census& census() const { return census_; }

 private:
  [[nodiscard]] bool counting() const {
    return steps_.begin <= committed_ && committed_ < steps_.end;
  }

  [[nodiscard]] bool IsCounted(const Process& process) const {
    return process.role() != pb::ROLE_WORKER || rig_.job.strategy() == pb::STRATEGY_ALLREDUCE;
  }

  // Null for what is not counted.
  Spending* SpendingOf(const Process& process) {
    if (!counting() || !IsCounted(process)) return nullptr;
    if (process.role() == pb::ROLE_COORDINATOR) return &census_.coordinator;
    return &process == leader_ ? &census_.leader : &census_.holders;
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
  Range steps_;  // That are counted.
  uint32_t kills_;
  double share_;  // Of one worker and step in the whole.
  uint64_t committed_ = 0;
  const Process* leader_ = nullptr;
  double entered_ = 0;
  Census census_;
};

}  // namespace

Census TakeCensus(uint32_t workers, uint32_t kills, std::optional<uint64_t> all_reduced_bytes) {
  const Range steps = all_reduced_bytes ? kCountedStepsOfAGroup : kCountedSteps;
  Job::Plain plain{.workers = workers, .steps = steps.end + 1};
  if (all_reduced_bytes) {
    plain.strategy = pb::STRATEGY_ALLREDUCE;
    uint64_t& fewest = plain.grid_rules.fewest_bytes;
    fewest = std::max<uint64_t>(fewest * Job(plain).layout().bytes() / *all_reduced_bytes, 1);
  }
  const Job job(plain);
  Rig rig(job, /*key=*/workers, /*chance_of_calm=*/kills == 0 ? 1 : 0, /*tracer=*/{});
  Enumerator enumerator(rig, steps, kills);
  const Report report = rig.Run();
  Census census = enumerator.census();
  census.violation = report.violation;
  return census;
}

}  // namespace paceline::sim
