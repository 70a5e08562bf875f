#include "sim/reference.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <utility>

#include "core/model/declaration.h"
#include "kernels/optimizer.h"

namespace paceline::sim {
namespace {

constexpr size_t kBlockBytes = kBlockFloats * sizeof(float);

template <typename Number>
double Load(const std::byte* bytes) {
  Number number;
  std::memcpy(&number, bytes, sizeof number);
  return static_cast<double>(number);
}

template <typename Number>
void Store(Number number, std::byte* bytes) {
  std::memcpy(bytes, &number, sizeof number);
}

double Decode(pb::TensorInfo::Dtype dtype, const std::byte* bytes) {
  if (dtype == pb::TensorInfo::DTYPE_F64) return Load<double>(bytes);
  if (dtype == pb::TensorInfo::DTYPE_F32) return Load<float>(bytes);
  if (dtype == pb::TensorInfo::DTYPE_F16) return Load<_Float16>(bytes);
  return std::bit_cast<float>(static_cast<uint32_t>(Load<uint16_t>(bytes)) << 16);
}

void Encode(pb::TensorInfo::Dtype dtype, double value, std::byte* bytes) {
  if (dtype == pb::TensorInfo::DTYPE_F64) return Store(value, bytes);
  if (dtype == pb::TensorInfo::DTYPE_F32) return Store(static_cast<float>(value), bytes);
  if (dtype == pb::TensorInfo::DTYPE_F16) return Store(static_cast<_Float16>(value), bytes);
  // By way of a float, as in PyTorch.
  const double upper_half = std::bit_cast<uint32_t>(static_cast<float>(value)) / 65536.0;
  Store(static_cast<uint16_t>(std::nearbyint(upper_half)), bytes);
}

void Merge(pb::TensorInfo::Dtype dtype, const std::vector<kernels::Term>& terms,
           std::span<float> buffer) {
  std::copy_n(terms[0].gradient, buffer.size(), buffer.begin());
  if (dtype > pb::TensorInfo::DTYPE_BF16) return;
  const std::span out = std::as_writable_bytes(buffer);
  const size_t size = ElementBytes(dtype);
  for (size_t at = 0; at < out.size(); at += size) {
    double sum = 0;
    double weight = 0;
    bool same = true;
    for (const kernels::Term& term : terms) {
      const std::byte* value = reinterpret_cast<const std::byte*>(term.gradient) + at;
      same = same && std::equal(value, value + size, &out[at]);
      sum += term.weight * Decode(dtype, value);
      weight += term.weight;
    }
    if (!same) Encode(dtype, sum / weight, &out[at]);
  }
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
      carried_(gradients_.size()) {
  Initialize();
  const pb::Declaration& model = job.declaration();
  Run({.data_size = model.data_size(),
       .batch_size = model.batch_size(),
       .shuffle = model.shuffle(),
       .drop_last = model.drop_last()},
      model.steps());
  for (std::optional<Script> script = job.script(); script && !script->ended();) {
    const pb::Stage& stage = stages_.emplace_back(script->stage());
    Run({.step = stage.step(),
         .data_size = stage.data_size(),
         .batch_size = stage.batch_size(),
         .epoch = stage.epoch(),
         .batch = stage.batch(),
         .shuffle = stage.shuffle(),
         .drop_last = stage.drop_last()},
        stage.steps());
    const bool call = stage.kind() == pb::Stage::KIND_ONCE;
    script->Proceed(call ? Script::ResultOf(steps_.back().digest, 0) : "");
  }
  gradients_.clear();
}

bool Reference::BeginsWith(const Stages& stages) const {
  size_t index = 0;
  for (pb::Stage stage : stages) {
    if (stage.kind() == pb::Stage::KIND_END) return std::cmp_equal(index + 1, stages.size());
    if (index == stages_.size()) return false;
    const pb::Stage& truth = stages_[index++];
    if (truth.kind() == pb::Stage::KIND_ONCE) {
      if (!Script::WasMadeAt(stage.result(), at(truth.step()).digest)) return false;
      stage.clear_result();
    }
    if (stage.SerializeAsString() != truth.SerializeAsString()) return false;
  }
  return true;
}

void Reference::Initialize() {
  const uint64_t floats = job_.layout().floats();
  pb::Task task;
  task.set_seed(TaskSeed(job_.file().spec().seed(), Step{}, MicroBatch{}));
  std::vector<float> all(arrays_.size() * floats);
  for (uint64_t i = 0; i < floats; i += kStretchFloats) job_.Initialize(task, i, all.data());
  for (size_t i = 0; i < arrays_.size(); ++i) {
    std::copy_n(&all[i * floats], floats, arrays_[i].begin());
  }
  std::ranges::copy(job_.initial_updates(), updates_.begin());
  Record(steps_.emplace_back());
}

void Reference::Run(const Loop& loop, uint64_t steps) {
  const pb::JobSpec& spec = job_.file().spec();
  const SampleOrder order(loop, spec.seed(), spec.micro_batches());
  for (uint64_t i = 1; i <= steps; ++i) {
    StepResult result;
    Train(order, Step{loop.step + i}, result);
    Record(result);
    steps_.push_back(std::move(result));
  }
}

void Reference::Train(const SampleOrder& order, Step step, StepResult& result) {
  const pb::Declaration& model = job_.declaration();
  const std::vector<Range>& tensors = job_.layout().tensors();

  std::vector<pb::Outcome> outcomes;
  double total_weight = 0;
  for (uint32_t i = 0; i < order.MicroBatches(step); ++i) {
    pb::Task task;
    task.set_kind(pb::Task::KIND_COMPUTE);
    task.set_step(step);
    task.set_seed(TaskSeed(job_.file().spec().seed(), step, MicroBatch{i}));
    task.set_data(carried_[i]);
    for (const uint64_t sample : order.Samples(step, MicroBatch{i})) task.add_samples(sample);
    for (uint64_t at = 0; at < job_.layout().floats(); at += kStretchFloats) {
      job_.Differentiate(task, at, &arrays_[0][at], &gradients_[i][at]);
    }
    result.gradients.emplace_back(gradients_[i]);
    result.samples += task.samples_size();
    total_weight += outcomes.emplace_back(job_.OutcomeOf(task, steps_.back().digest)).weight();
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
    if (model.tensors(tensor).kind() != pb::TensorInfo::KIND_PARAMETER) continue;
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
  for (size_t i = 0; i < outcomes.size(); ++i) carried_[i] = outcomes[i].data();

  kernels::Clip clip;
  if (model.clip_grad_norm() > 0) {
    clip.scale = static_cast<float>(std::min(1.0, model.clip_grad_norm() / (result.norm + 1e-6)));
  }
  if (model.clip_grad_value() > 0) clip.limit = static_cast<float>(model.clip_grad_value());
  const Groups& groups = outcomes[0].groups().empty() ? model.groups() : outcomes[0].groups();
  for (uint32_t tensor = 0; tensor < tensors.size(); ++tensor) {
    const uint64_t begin = tensors[tensor].begin;
    const std::vector<kernels::Term> terms = terms_of(tensor, begin);
    const pb::TensorInfo& info = model.tensors(tensor);
    if (terms.empty() || info.kind() == pb::TensorInfo::KIND_CONSTANT) continue;
    ++updates_[tensor];
    if (info.kind() == pb::TensorInfo::KIND_BUFFER) {
      Merge(info.dtype(), terms, {&arrays_[0][begin], tensors[tensor].size()});
      continue;
    }
    kernels::Parameters parameters{.weights = &arrays_[0][begin], .count = tensors[tensor].size()};
    for (size_t i = 1; i < arrays_.size(); ++i) parameters.state[i - 1] = &arrays_[i][begin];
    kernels::Update(ForKernel(groups[info.group()]), updates_[tensor], {terms, total_weight}, clip,
                    parameters);
  }
}

void Reference::Record(StepResult& result) const {
  for (const std::vector<float>& array : arrays_) result.arrays.emplace_back(array);
  result.updates = updates_;
  result.carried = carried_;
  for (uint64_t i = 0; i < job_.layout().floats(); i += kStretchFloats) {
    result.digest += Job::Digest(i, &arrays_[0][i]);
  }
}

}  // namespace paceline::sim
