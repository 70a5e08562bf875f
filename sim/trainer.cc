#include "sim/trainer.h"

#include <algorithm>
#include <utility>

#include "sim/trainer_process.h"

namespace paceline::sim {

class Trainers::Host final : public TrainerHost {
 public:
  Host(Trainers& all, Process& worker) : all_(all), worker_(worker) {}

  absl::StatusOr<LinkId> Start(uint32_t index, const pb::JobSpec& /*spec*/) override {
    TrainerProcess& trainer =
        *all_.processes_.emplace_back(std::make_unique<TrainerProcess>(all_, worker_, index));
    started_[trainer.link()] = &trainer;
    return trainer.link();
  }
  void Kill(LinkId trainer) override { started_.at(trainer)->Kill(); }
  bool IsStarved(LinkId /*trainer*/) override { return false; }
  bool IsFrozen(LinkId /*trainer*/) override { return false; }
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

Trainers::Trainers(World& world, const Job& job, const Reference& reference,
                   AsyncChecker& async_checker)
    : world_(world), job_(job), reference_(reference), async_checker_(async_checker) {}
Trainers::~Trainers() = default;

TrainerHost& Trainers::HostFor(Process& worker) {
  return *hosts_.emplace_back(std::make_unique<Host>(*this, worker));
}

bool Trainers::ChiefEndedWith(const pb::Result& result) const {
  const std::map<std::string, double> metrics(result.metrics().begin(), result.metrics().end());
  return std::ranges::count(chiefs_, std::pair(result.step(), metrics)) > 0;
}

bool Trainers::Strike(Fault fault, const Process* worker) {
  std::vector<TrainerProcess*> running;
  std::vector<TrainerProcess*> own;
  for (const auto& trainer : processes_) {
    if (!trainer->running()) continue;
    running.push_back(trainer.get());
    if (&trainer->worker() == worker) own.push_back(trainer.get());
  }
  if (running.empty()) return false;
  world_.random().Pick(own.empty() ? running : own)->Suffer(fault);
  return true;
}

}  // namespace paceline::sim
