// A simulated trainer's own optimizer.
#include <algorithm>
#include <cstring>
#include <limits>
#include <utility>

#include "core/state/tensor_records.h"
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
      Load(payload);
    } else if (resident() && !task.data().empty() && world_.random().Chance(0.9)) {
      return Capture(task);  // Otherwise it saves everything, as a trainer may.
    } else if (resident()) {
      Download(payload.floats());
    }
    world_.Count(task.kind() == pb::Task::KIND_APPLY ? "own updates" : "own states moved");
    After(world_.random().Lapse(10us, 1ms), [this, saves = task.kind() == pb::Task::KIND_SAVE] {
      busy_ = false;
      Slice saved;
      if (saves)
        saved = Shared(resident() ? job_.SaveResident(momentum_) : Job::SaveOwn(momentum_));
      pb::Message reply;
      reply.mutable_outcome();
      Reply(std::move(reply), saved);
    });
  });
}

void TrainerProcess::Load(const Slice& state) {
  std::ranges::fill(momentum_, 0);
  if (!resident()) {
    if (!state.empty()) std::memcpy(momentum_.data(), state.floats(), state.size() - 1);
    return;
  }
  Upload(/*all=*/true);
  const auto records = SplitRecords(state);
  if (!records.ok()) return Fail("was given a state that is not records");
  for (const TensorRecord& record : *records) {
    if (record.array != kStorageArray) continue;
    std::memcpy(&momentum_[job_.layout().tensors()[record.tensor].begin], record.data.floats(),
                record.data.size());
  }
}

Slice TrainerProcess::Shared(std::string_view bytes) {
  Slice shared = worker_.Allocate(bytes.size(), Sharing::kShared);
  std::ranges::copy(std::as_bytes(std::span(bytes)), shared.bytes().begin());
  return shared;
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
