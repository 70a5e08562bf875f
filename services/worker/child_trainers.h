// Runs trainers as children of this process.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "core/worker/trainer_host.h"
#include "io/posix/child.h"
#include "io/posix/starvation.h"
#include "services/host/host.h"
#include "services/worker/gpus.h"

namespace paceline {

class ChildTrainers final : public TrainerHost {
 public:
  using OnTrainerExit = std::function<void(LinkId, const TrainerExit&)>;

  // They write to trainer-<index>.log in `log_directory`, or if that is empty, to our standard
  // error.
  ChildTrainers(Host& host, Gpus& gpus, std::string log_directory, OnTrainerExit on_exit);

  absl::StatusOr<LinkId> Start(uint32_t index, const pb::JobSpec& spec) override;
  void Kill(LinkId trainer) override;
  bool IsStarved(LinkId trainer) override;
  bool IsFrozen(LinkId trainer) override;
  pb::Costs MeasureCosts() override;

 private:
  struct Running {
    uint32_t index = 0;
    std::unique_ptr<Child> process;
    StarvationGauge gauge;
  };

  void OnExit(LinkId link, const Child::Exit& exit);
  void Announce();

  Host& host_;
  Gpus& gpus_;
  std::string log_directory_;
  OnTrainerExit on_exit_;
  std::string executable_ = OwnExecutable();
  std::map<LinkId, Running> running_;
};

}  // namespace paceline
