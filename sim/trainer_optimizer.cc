// A simulated trainer's own optimizer.
#include <algorithm>
#include <cstring>
#include <limits>
#include <utility>

#include "sim/trainer_process.h"

namespace paceline::sim {

void TrainerProcess::DoOptimizerTask(const pb::Task& task, const Slice& payload) {
  busy_ = true;
  if (task.kind() == pb::Task::KIND_APPLY) task_ = task;
  After(world_.random().Lapse(10us, slow_ ? 5s : 1ms), [this, task, payload] {
    momentum_.resize(job_.layout().floats());
    if (task.kind() == pb::Task::KIND_APPLY) {
      resident() ? ApplyOnDevice(task)
                 : Apply(task, payload.floats(), payload.floats() + job_.layout().floats());
    } else if (task.kind() == pb::Task::KIND_LOAD) {
      std::ranges::fill(momentum_, 0);
      if (!payload.empty()) std::memcpy(momentum_.data(), payload.floats(), payload.size() - 1);
      if (resident()) Upload(/*all=*/true);
    } else if (resident()) {
      Download(payload.floats());
    }
    world_.Count(task.kind() == pb::Task::KIND_APPLY ? "own updates" : "own states moved");
    After(world_.random().Lapse(10us, 1ms), [this, saves = task.kind() == pb::Task::KIND_SAVE] {
      busy_ = false;
      const std::string state = saves ? Job::SaveOwn(momentum_) : "";
      const Slice saved = saves ? worker_.Allocate(state.size(), Sharing::kShared) : Slice();
      std::ranges::copy(std::as_bytes(std::span(state)), saved.bytes().begin());
      pb::Message reply;
      reply.mutable_outcome();
      Reply(std::move(reply), saved);
    });
  });
}

void TrainerProcess::Apply(const pb::Task& task, float* weights, const float* gradient) {
  for (uint32_t i = 0; i < job_.layout().tensors().size(); ++i) {
    const pb::TensorInfo& info = InfoOf(job_.declaration(), i);
    if (info.kind() != pb::TensorInfo::KIND_PARAMETER || info.group() != 0 ||
        std::ranges::count(task.absent(), i) > 0) {
      continue;
    }
    Job::ApplyOwn(job_.layout().tensors()[i], task.data(), gradient, weights, momentum_.data());
    // An optimizer that diverges must not take the job with it.
    if (job_.asynchronous() && world_.random().Chance(0.02)) {
      weights[job_.layout().tensors()[i].begin] = std::numeric_limits<float>::infinity();
    }
  }
}

}  // namespace paceline::sim
