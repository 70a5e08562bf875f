#include "sim/reference.h"

#include <algorithm>
#include <cmath>

#include "core/model/agenda.h"
#include "core/model/declaration.h"
#include "kernels/optimizer.h"

namespace paceline::sim {
namespace {

constexpr size_t kBlockBytes = kBlockFloats * sizeof(float);

pb::Task TaskOf(const Agenda& order, Step step, MicroBatch micro_batch) {
  pb::Task task;
  task.set_kind(pb::Task::KIND_COMPUTE);
  task.set_step(step);
  task.set_seed(order.Seed(step, micro_batch));
  for (const uint64_t sample : order.Samples(step, micro_batch)) task.add_samples(sample);
  return task;
}

}  // namespace

Fingerprint::Fingerprint(std::span<const float> array) {
  for (size_t begin = 0; begin < array.size(); begin += kBlockFloats) {
    blocks_.push_back(Hash(std::as_bytes(array.subspan(begin, kBlockFloats))));
  }
}

bool Fingerprint::Matches(Range range, std::span<const std::byte> bytes) const {
  if (bytes.size() != range.bytes()) return false;
  for (size_t i = 0; i < range.size() / kBlockFloats; ++i) {
    const uint64_t hash = Hash(bytes.subspan(i * kBlockBytes, kBlockBytes));
    if (hash != blocks_.at(range.begin / kBlockFloats + i)) return false;
  }
  return true;
}

Reference::Reference(const Job& job)
    : job_(job),
      arrays_(Arrays(job.declaration()), std::vector<float>(job.layout().floats())),
      updates_(job.layout().tensors().size()),
      gradients_(job.file().spec().micro_batches(), arrays_[0]),
      steps_(job.steps() + 1) {
  pb::Task task;
  task.set_seed(Agenda(job.declaration(), job.file().spec()).Seed(Step{}, MicroBatch{}));
  for (uint64_t i = 0; i < job.layout().floats(); i += kStretchFloats) {
    job.Initialize(task, i, &arrays_[0][i]);
  }
  Record(steps_[0]);
  for (Step step{1}; step <= job.steps(); step = Next(step)) {
    Train(step, steps_[step]);
    Record(steps_[step]);
  }
  gradients_.clear();
}

void Reference::Train(Step step, StepResult& result) {
  const pb::Declaration& model = job_.declaration();
  const std::vector<Range>& tensors = job_.layout().tensors();
  const Agenda order(model, job_.file().spec());

  std::vector<pb::Outcome> outcomes;
  double total_weight = 0;
  for (uint32_t i = 0; i < order.MicroBatches(step); ++i) {
    const pb::Task task = TaskOf(order, step, MicroBatch{i});
    for (uint64_t at = 0; at < job_.layout().floats(); at += kStretchFloats) {
      job_.Differentiate(task, at, &arrays_[0][at], &gradients_[i][at]);
    }
    result.gradients.emplace_back(gradients_[i]);
    result.samples += task.samples_size();
    total_weight += outcomes.emplace_back(job_.OutcomeOf(task, 0)).weight();
  }
  const auto terms_of = [&](uint32_t tensor, uint64_t begin) {
    std::vector<kernels::Term> terms;
    for (uint32_t i = 0; i < outcomes.size(); ++i) {
      if (outcomes[i].weight() > 0 && std::ranges::count(outcomes[i].absent(), tensor) == 0) {
        terms.push_back({i, static_cast<float>(outcomes[i].weight()), &gradients_[i][begin]});
      }
    }
    return terms;
  };

  long double squares = 0;
  for (uint32_t tensor = 0; tensor < tensors.size(); ++tensor) {
    for (uint64_t block = 0; block < job_.layout().floats(); block += kBlockFloats) {
      const Range part = tensors[tensor].Intersect({block, block + kBlockFloats});
      if (part.empty()) continue;
      const std::vector<kernels::Term> terms = terms_of(tensor, part.begin);
      if (!terms.empty()) squares += kernels::Measure({terms, total_weight}, part.size(), nullptr);
    }
  }
  result.norm = std::sqrt(static_cast<double>(squares));
  result.skipped = total_weight == 0 || !std::isfinite(result.norm);
  if (result.skipped) return;

  kernels::Clip clip;
  if (model.clip_grad_norm() > 0) {
    clip.scale = static_cast<float>(std::min(1.0, model.clip_grad_norm() / (result.norm + 1e-6)));
  }
  if (model.clip_grad_value() > 0) clip.limit = static_cast<float>(model.clip_grad_value());
  const Groups& groups = outcomes[0].groups().empty() ? model.groups() : outcomes[0].groups();
  for (uint32_t tensor = 0; tensor < tensors.size(); ++tensor) {
    const uint64_t begin = tensors[tensor].begin;
    const std::vector<kernels::Term> terms = terms_of(tensor, begin);
    if (terms.empty()) continue;
    kernels::Parameters parameters{.weights = &arrays_[0][begin], .count = tensors[tensor].size()};
    for (size_t i = 1; i < arrays_.size(); ++i) parameters.state[i - 1] = &arrays_[i][begin];
    kernels::Update(ForKernel(groups[model.tensors(tensor).group()]), ++updates_[tensor],
                    {terms, total_weight}, clip, parameters);
  }
}

void Reference::Record(StepResult& result) const {
  for (const std::vector<float>& array : arrays_) result.arrays.emplace_back(array);
  result.updates = updates_;
  for (uint64_t i = 0; i < job_.layout().floats(); i += kStretchFloats) {
    result.digest += Job::Digest(i, &arrays_[0][i]);
  }
}

}  // namespace paceline::sim
