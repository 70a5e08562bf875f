#include "sim/plain_model.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <map>
#include <utility>

#include "core/model/declaration.h"
#include "core/model/sample_order.h"
#include "kernels/gpu/formats.h"
#include "kernels/optimizer.h"

namespace paceline::sim {
namespace {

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
std::map<uint64_t, std::vector<float>> MeanRows(std::span<const Gradient> gradients, size_t table,
                                                std::span<const kernels::Term> counted,
                                                const pb::Declaration& model, double total_weight,
                                                long double& squares) {
  const auto width = [&](size_t i) { return Width(InfoOf(model, gradients[0].rows.tensors[i])); };
  std::map<uint64_t, std::vector<kernels::Term>> terms;
  for (const kernels::Term& term : counted) {
    const RowUse& use = gradients[term.micro_batch].rows;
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
    squares += kernels::MeanAndSquares({row, total_weight}, width(table), means[id].data());
  }
  return means;
}

void UpdateDense(PlainModel& model, uint32_t tensor, const pb::Hyperparameters& group,
                 const kernels::Mean& gradient, kernels::Clip clip) {
  const pb::TensorInfo& info = InfoOf(*model.rules, tensor);
  const Range range = model.job->layout().tensors()[tensor];
  if (info.kind() == pb::TensorInfo::KIND_BUFFER) {
    return Merge(info.dtype(), gradient.terms, {&model.arrays[0][range.begin], range.size()});
  }
  if (IsOwn(group)) {
    std::vector<float> mean(model.job->layout().floats());
    kernels::MeanAndSquares(gradient, range.size(), &mean[range.begin]);
    for (float& value : mean) value = std::clamp(value * clip.scale, -clip.limit, clip.limit);
    model.momentum.resize(mean.size());
    return Job::ApplyOwn(range, group.options(), mean.data(), model.arrays[0].data(),
                         model.momentum.data());
  }
  kernels::Parameters parameters{.weights = &model.arrays[0][range.begin], .count = range.size()};
  for (size_t i = 1; i < model.arrays.size(); ++i)
    parameters.state[i - 1] = &model.arrays[i][range.begin];
  kernels::Update(ForKernel(group), model.updates[tensor], gradient, clip, parameters);
}

}  // namespace

PlainModel::PlainModel(const Job& job, const pb::Declaration& rules)
    : job(&job),
      rules(&rules),
      arrays(DenseArrays(rules), std::vector<float>(job.layout().floats())),
      updates(job.layout().tensors().size()) {}

void PlainModel::Initialize() {
  const uint64_t floats = job->layout().floats();
  pb::Task task;
  task.set_seed(TaskSeed(job->spec().seed(), Step{}, MicroBatch{}));
  const uint64_t stride = job->layout().initial_floats();
  std::vector<float> all(std::max(Arrays(*rules), job->initial_arrays()) * stride);
  for (uint64_t i = 0; i < floats; i += kStretchFloats) job->Initialize(task, i, all.data());
  for (size_t i = 0; i < arrays.size(); ++i) {
    std::copy_n(&all[i * stride], floats, arrays[i].begin());
  }
  std::ranges::copy(job->initial_updates(), updates.begin());
  for (const uint32_t table : job->layout().tables()) {
    tables.emplace_back(*rules, table, job->spec().seed(),
                        updates[table] > 0 ? job->initial_arrays() : 1);
  }
}

Gradient PlainModel::Differentiate(const pb::Task& task) const {
  Gradient gradient{arrays[0], RowUse(*rules, task), job->OutcomeOf(task, Digest())};
  for (uint64_t at = 0; at < job->layout().floats(); at += kStretchFloats) {
    job->Differentiate(task, at, &arrays[0][at], &gradient.dense[at]);
  }
  for (uint32_t i = 0; i < job->layout().tensors().size() && job->narrows(); ++i) {
    if (InfoOf(*rules, i).kind() != pb::TensorInfo::KIND_PARAMETER) continue;
    const Range tensor = job->layout().tensors()[i];
    for (float& value : std::span(gradient.dense).subspan(tensor.begin, tensor.size())) {
      value = std::bit_cast<float>(uint32_t{kernels::gpu::F32ToBf16(std::bit_cast<uint32_t>(value))}
                                   << 16);
    }
  }
  std::vector<float> rows;
  for (size_t table = 0; table < tables.size(); ++table) {
    for (const uint64_t id : gradient.rows.ids[table]) tables[table].Read(id, rows);
  }
  gradient.rows.Differentiate(rows);
  return gradient;
}

PlainModel::Stepped PlainModel::Update(Step step, std::span<const Gradient> gradients) {
  const pb::Declaration& model = *rules;
  const std::vector<Range>& tensors = job->layout().tensors();
  double total_weight = 0;
  for (const Gradient& gradient : gradients) total_weight += gradient.outcome.weight();
  const auto terms_of = [&](uint32_t tensor, uint64_t begin) {
    std::vector<kernels::Term> terms;
    for (uint32_t i = 0; i < gradients.size(); ++i) {
      if (gradients[i].outcome.weight() > 0 &&
          std::ranges::count(gradients[i].outcome.absent(), tensor) == 0) {
        terms.push_back({i, static_cast<float>(gradients[i].outcome.weight()),
                         gradients[i].dense.data() + begin});
      }
    }
    return terms;
  };

  long double squares = 0;
  for (uint32_t tensor = 0; tensor < tensors.size(); ++tensor) {
    if (model.tensors(tensor).kind() != pb::TensorInfo::KIND_PARAMETER) continue;
    for (uint64_t block = 0; block < job->layout().floats(); block += kBlockFloats) {
      const Range part = tensors[tensor].Intersect({block, block + kBlockFloats});
      if (part.empty()) continue;
      const std::vector<kernels::Term> terms = terms_of(tensor, part.begin);
      if (!terms.empty())
        squares += kernels::MeanAndSquares({terms, total_weight}, part.size(), nullptr);
    }
  }
  std::vector<std::map<uint64_t, std::vector<float>>> mean_rows;
  for (const uint32_t tensor : job->layout().tables()) {
    mean_rows.push_back(
        MeanRows(gradients, mean_rows.size(), terms_of(tensor, 0), model, total_weight, squares));
  }
  Stepped result;
  result.norm = std::sqrt(static_cast<double>(squares));
  result.skipped = total_weight == 0 || !std::isfinite(result.norm);
  if (result.skipped) return result;

  kernels::Clip clip;
  if (model.clip_grad_norm() > 0) {
    clip.scale = static_cast<float>(std::min(1.0, model.clip_grad_norm() / (result.norm + 1e-6)));
  }
  if (model.clip_grad_value() > 0) clip.limit = static_cast<float>(model.clip_grad_value());
  const ParameterGroups& groups =
      gradients[0].outcome.groups().empty() ? model.groups() : gradients[0].outcome.groups();
  for (uint32_t tensor = 0; tensor < tensors.size(); ++tensor) {
    const uint64_t begin = tensors[tensor].begin;
    const std::vector<kernels::Term> terms = terms_of(tensor, begin);
    const pb::TensorInfo& info = model.tensors(tensor);
    if (terms.empty() || info.kind() == pb::TensorInfo::KIND_CONSTANT) continue;
    ++updates[tensor];
    if (!IsTable(info))
      UpdateDense(*this, tensor, GroupOf(groups, info), {terms, total_weight}, clip);
  }
  for (size_t table = 0; table < tables.size(); ++table) {
    const uint32_t tensor = job->layout().tables()[table];
    for (const auto& [id, mean] : mean_rows[table]) {
      tables[table].Update(step, id, mean.data(), GroupOf(groups, InfoOf(model, tensor)),
                           updates[tensor], clip);
    }
  }
  return result;
}

void PlainModel::AverageSharedBuffers(std::span<const float> other_weights) {
  for (uint32_t i = 0; i < job->layout().tensors().size(); ++i) {
    const Range range = job->layout().tensors()[i];
    if (!InfoOf(*rules, i).shared() || range.empty()) continue;
    float* own = &arrays[0][range.begin];
    const kernels::Term both[] = {{0, 1, own}, {1, 1, &other_weights[range.begin]}};
    Merge(InfoOf(*rules, i).dtype(), both, {own, range.size()});
  }
}

uint64_t PlainModel::Digest() const {
  uint64_t digest = 0;
  for (uint64_t i = 0; i < job->layout().floats(); i += kStretchFloats) {
    digest += Job::Digest(i, &arrays[0][i]);
  }
  return digest;
}

}  // namespace paceline::sim
