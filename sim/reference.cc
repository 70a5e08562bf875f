#include "sim/reference.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <map>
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

struct Value {
  std::vector<std::byte> bytes;
  float weight = 0;  // 0 if no micro-batch below has one.
};

// Level by level, from the leaves up.
void Merge(pb::TensorInfo::Dtype dtype, std::span<const kernels::Term> terms,
           std::span<float> buffer) {
  std::vector<Value> level(std::bit_ceil(terms.back().micro_batch + 1));
  for (const kernels::Term& term : terms) {
    const auto bytes = std::as_bytes(std::span(term.gradient, buffer.size()));
    level[term.micro_batch] = {{bytes.begin(), bytes.end()}, term.weight};
  }
  const size_t size = ElementBytes(dtype);
  for (size_t apart = 1; apart < level.size(); apart *= 2) {
    for (size_t i = 0; i < level.size(); i += 2 * apart) {
      Value& left = level[i];
      const Value& right = level[i + apart];
      if (left.weight == 0) left.bytes = right.bytes;
      for (size_t at = 0; dtype <= pb::TensorInfo::DTYPE_BF16 && at < right.bytes.size();
           at += size) {
        if (std::memcmp(&left.bytes[at], &right.bytes[at], size) == 0) continue;
        const double sum = left.weight * Decode(dtype, &left.bytes[at]) +
                           right.weight * Decode(dtype, &right.bytes[at]);
        Encode(dtype, sum / (double{left.weight} + right.weight), &left.bytes[at]);
      }
      left.weight += right.weight;
    }
  }
  std::ranges::copy(level[0].bytes, std::as_writable_bytes(buffer).begin());
}

// Each row's mean, by id.
std::map<uint64_t, std::vector<float>> MeanRows(std::span<const RowUse> uses, size_t table,
                                                std::span<const kernels::Term> counted,
                                                const pb::Declaration& model, double total_weight,
                                                long double& squares) {
  const auto width = [&](size_t i) { return Width(InfoOf(model, uses[0].tensors[i])); };
  std::map<uint64_t, std::vector<kernels::Term>> terms;
  for (const kernels::Term& term : counted) {
    const RowUse& use = uses[term.micro_batch];
    const float* row = use.gradients.data();
    for (size_t i = 0; i < table; ++i) row += use.ids[i].size() * width(i);
    for (const uint64_t id : use.ids[table]) {
      terms[id].push_back({term.micro_batch, term.weight, row});
      row += width(table);
    }
  }
  std::map<uint64_t, std::vector<float>> means;
  for (const auto& [id, row] : terms) {
    means[id].resize(width(table));
    squares += kernels::Measure({row, total_weight}, width(table), means[id].data());
  }
  return means;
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
      arrays_(DenseArrays(job.declaration()), std::vector<float>(job.layout().floats())),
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
  const uint64_t stride = job_.layout().initial_floats();
  std::vector<float> all(Arrays(job_.declaration()) * stride);
  for (uint64_t i = 0; i < floats; i += kStretchFloats) job_.Initialize(task, i, all.data());
  for (size_t i = 0; i < arrays_.size(); ++i) {
    std::copy_n(&all[i * stride], floats, arrays_[i].begin());
  }
  std::ranges::copy(job_.initial_updates(), updates_.begin());
  for (const uint32_t table : job_.layout().tables()) {
    tables_.emplace_back(job_.declaration(), table, job_.file().spec().seed(),
                         updates_[table] > 0 ? job_.initial_arrays() : 1);
  }
  Record(steps_.emplace_back());
}

void Reference::Run(const Loop& loop, uint64_t steps) {
  const pb::JobSpec& spec = job_.file().spec();
  const SampleOrder order(loop, spec.seed(), spec.micro_batches());
  for (uint64_t i = 1; i <= steps; ++i) {
    StepResult result;
    Train(order, Step{loop.step + i}, result);
    for (PlainTable& table : tables_) table.Age(Step{loop.step + i});
    Record(result);
    steps_.push_back(std::move(result));
  }
}

void Reference::Train(const SampleOrder& order, Step step, StepResult& result) {
  const pb::Declaration& model = job_.declaration();
  const std::vector<Range>& tensors = job_.layout().tensors();

  std::vector<pb::Outcome> outcomes;
  std::vector<RowUse> uses;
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
    RowUse& use = uses.emplace_back(model, task);
    std::vector<float> rows;
    for (size_t table = 0; table < tables_.size(); ++table) {
      for (const uint64_t id : use.ids[table]) tables_[table].Read(id, rows);
    }
    use.Differentiate(rows);
    result.rows_read.push_back(use.digest);
    result.samples += task.samples_size();
    total_weight += outcomes.emplace_back(job_.OutcomeOf(task, steps_.back().digest)).weight();
  }
  const auto terms_of = [&](uint32_t tensor, uint64_t begin) {
    std::vector<kernels::Term> terms;
    for (uint32_t i = 0; i < outcomes.size(); ++i) {
      if (outcomes[i].weight() > 0 && std::ranges::count(outcomes[i].absent(), tensor) == 0) {
        terms.push_back(
            {i, static_cast<float>(outcomes[i].weight()), gradients_[i].data() + begin});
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
  std::vector<std::map<uint64_t, std::vector<float>>> mean_rows;
  for (const uint32_t tensor : job_.layout().tables()) {
    mean_rows.push_back(
        MeanRows(uses, mean_rows.size(), terms_of(tensor, 0), model, total_weight, squares));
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
    if (!IsTable(info)) UpdateDense(tensor, GroupOf(groups, info), {terms, total_weight}, clip);
  }
  for (size_t table = 0; table < tables_.size(); ++table) {
    const uint32_t tensor = job_.layout().tables()[table];
    for (const auto& [id, mean] : mean_rows[table]) {
      tables_[table].Update(step, id, mean.data(), GroupOf(groups, InfoOf(model, tensor)),
                            updates_[tensor], clip);
    }
  }
}

void Reference::UpdateDense(uint32_t tensor, const pb::Hyperparameters& group,
                            const kernels::Mean& gradient, kernels::Clip clip) {
  const pb::TensorInfo& info = InfoOf(job_.declaration(), tensor);
  const Range range = job_.layout().tensors()[tensor];
  if (info.kind() == pb::TensorInfo::KIND_BUFFER) {
    return Merge(info.dtype(), gradient.terms, {&arrays_[0][range.begin], range.size()});
  }
  if (IsOwn(group)) {
    std::vector<float> mean(job_.layout().floats());
    kernels::Measure(gradient, range.size(), &mean[range.begin]);
    for (float& value : mean) value = std::clamp(value * clip.scale, -clip.limit, clip.limit);
    momentum_.resize(mean.size());
    return Job::ApplyOwn(range, group.options(), mean.data(), arrays_[0].data(), momentum_.data());
  }
  kernels::Parameters parameters{.weights = &arrays_[0][range.begin], .count = range.size()};
  for (size_t i = 1; i < arrays_.size(); ++i) parameters.state[i - 1] = &arrays_[i][range.begin];
  kernels::Update(ForKernel(group), updates_[tensor], gradient, clip, parameters);
}

void Reference::Record(StepResult& result) const {
  for (const std::vector<float>& array : arrays_) result.arrays.emplace_back(array);
  result.updates = updates_;
  result.carried = carried_;
  const std::string own_state = momentum_.empty() ? "" : Job::SaveOwn(momentum_);
  result.own_state = Hash(std::as_bytes(std::span(own_state)));
  for (const PlainTable& table : tables_) {
    for (const std::vector<float>& records : {table.Rows(), table.Waiting()}) {
      result.sections.push_back(Hash(std::as_bytes(std::span(records))));
    }
  }
  for (uint64_t i = 0; i < job_.layout().floats(); i += kStretchFloats) {
    result.digest += Job::Digest(i, &arrays_[0][i]);
  }
}

}  // namespace paceline::sim
