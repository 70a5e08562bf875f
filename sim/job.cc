#include "sim/job.h"

#include <xxhash.h>

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <string>

#include "core/model/contents.h"
#include "core/model/declaration.h"
#include "core/state/late_save.h"
#include "sim/tables.h"
#include "sim/world.h"

namespace paceline::sim {
namespace {

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

// The trip count is fixed and nothing overlaps, so that this is vectorized.
void Combine(float scale, const float* __restrict weights, const float* __restrict noise,
             float* __restrict out) {
  for (uint64_t i = 0; i < kStretchFloats; ++i) out[i] = scale * weights[i] - noise[i];
}

void Fill(Range part, uint64_t begin, float value, float* stretch) {
  part = part.Intersect({begin, begin + kStretchFloats});
  if (!part.empty()) std::fill_n(stretch + (part.begin - begin), part.size(), value);
}

// Changes two floats' worth in three. The mask keeps a number of any type finite.
void Stir(Range part, uint64_t begin, const float* weights, const float* noise, float* stretch) {
  constexpr uint32_t kFinite = 0xbfffbfff;
  part = part.Intersect({begin, begin + kStretchFloats});
  for (uint64_t i = part.begin - begin; i < part.end - begin; ++i) {
    const uint32_t change = i % 3 == 2 ? 0 : std::bit_cast<uint32_t>(noise[i]) >> 4;
    stretch[i] = std::bit_cast<float>((std::bit_cast<uint32_t>(weights[i]) ^ change) & kFinite);
  }
}

void FillGaps(const Layout& layout, uint64_t begin, float value, float* stretch) {
  uint64_t end = 0;
  for (const Range tensor : layout.tensors()) {
    Fill({std::exchange(end, tensor.end), tensor.begin}, begin, value, stretch);
  }
  Fill({end, layout.floats()}, begin, value, stretch);
}

}  // namespace

uint64_t Hash(std::span<const std::byte> bytes, uint64_t seed) {
  return Scramble(XXH3_64bits(bytes.data(), bytes.size()) + seed);
}

uint64_t Job::period() const {
  return spec().mode() == pb::MODE_EASGD ? spec().easgd().period() : RoundLength(spec());
}

void Job::Initialize(const pb::Task& task, uint64_t begin, float* arrays) const {
  float* weights = arrays + begin;
  std::copy_n(&noise_[Draw(task.seed(), begin) % kStretchFloats], kStretchFloats, weights);
  FillGaps(layout_, begin, 0, weights);
  for (uint32_t array = 1; array < initial_arrays_; ++array) {
    // Small and positive, as suits both a mean and a mean square.
    std::transform(weights, weights + kStretchFloats, weights + array * layout_.initial_floats(),
                   [&](float weight) { return (weight + static_cast<float>(array)) / 64; });
    const RangeSet never_updated = layout_.Select([&](const Segment& segment) {
      return segment.kind == Segment::Kind::kFrozen || initial_updates_[segment.tensor] == 0;
    });
    for (const Range run : never_updated& Range{begin, begin + kStretchFloats}) {
      std::fill_n(arrays + array * layout_.initial_floats() + run.begin, run.size(), 0);
    }
  }
  if (begin > 0) return;
  for (const uint32_t table : layout_.tables()) {
    for (uint32_t array = 0; array < initial_arrays_; ++array) {
      float* values = arrays + array * layout_.initial_floats() + layout_.initial_offsets()[table];
      for (uint64_t i = 0; i < Elements(InfoOf(declaration_, table)); ++i) {
        values[i] = InitialValue(table, array, i);
      }
    }
  }
}

void Job::Differentiate(const pb::Task& task, uint64_t begin, const float* weights,
                        float* gradient) const {
  const std::span samples(task.samples().data(), task.samples().size());
  const uint64_t carried = Hash(std::as_bytes(std::span(task.data())));
  const uint64_t key = Draw(Hash(std::as_bytes(samples), task.seed()), carried, begin);
  Combine(1 + UnitFloat(key), weights, &noise_[key % kStretchFloats], gradient);

  FillGaps(layout_, begin, kNan, gradient);
  const std::vector<Range>& tensors = layout_.tensors();
  for (uint32_t i = 0; i < tensors.size(); ++i) {
    const pb::TensorInfo::Kind kind = declaration_.tensors(i).kind();
    if (WeightOf(task) == 0 || IsAbsent(task, i) || kind == pb::TensorInfo::KIND_CONSTANT) {
      Fill(tensors[i], begin, kNan, gradient);
    } else if (kind == pb::TensorInfo::KIND_BUFFER) {
      Stir(tensors[i], begin, weights, &noise_[key % kStretchFloats], gradient);
    }
  }
  if (Random random(Draw(task.seed(), kOverflowStream)); random.Chance(overflow_)) {
    const uint64_t i = random.Between(0, tensors.size() - 1);
    if (declaration_.tensors(i).dtype() != pb::TensorInfo::DTYPE_F32 || tensors[i].empty()) return;
    const uint64_t at = random.Between(tensors[i].begin, tensors[i].end - 1);
    Fill({at, at + 1}, begin, std::numeric_limits<float>::infinity(), gradient);
  }
}

uint64_t Job::Digest(uint64_t begin, const float* weights) {
  return Hash(std::as_bytes(std::span(weights, kStretchFloats)), begin);
}

void Job::ApplyOwn(Range tensor, std::string_view options, const float* gradient, float* weights,
                   float* momentum) {
  const float rate = std::stof(std::string(options));
  for (uint64_t i = tensor.begin; i < tensor.end; ++i) {
    momentum[i] = momentum[i] / 2 + gradient[i];
    weights[i] -= rate * momentum[i];
  }
}

std::string Job::SaveOwn(std::span<const float> momentum) {
  return std::string(reinterpret_cast<const char*>(momentum.data()), momentum.size_bytes()) + "!";
}

std::string Job::SaveResident(std::span<const float> momentum, std::span<const float> weights,
                              std::string_view share) const {
  std::string saved;
  const auto add = [&](uint32_t tensor, uint32_t array, std::span<const float> data) {
    const std::array<uint64_t, kRecordUnitBytes / 8> head = {tensor, array, 0, data.size_bytes()};
    saved.append(reinterpret_cast<const char*>(head.data()), sizeof head);
    saved.append(reinterpret_cast<const char*>(data.data()), data.size_bytes());
    saved.append(-saved.size() % kRecordUnitBytes, '\0');
  };
  const auto wanted = [&](size_t tensor) {
    return share.empty() ? Wanted::kAll : static_cast<Wanted>(share[tensor]);
  };
  const auto add_tensors = [&](uint32_t array, std::span<const float> values) {
    for (const Segment& each : layout().segments()) {
      if (!each.on_device || wanted(each.tensor) == Wanted::kNothing) continue;
      const bool is_known = array == 0 && wanted(each.tensor) == Wanted::kIfChanged;
      add(each.tensor, array, values.subspan(each.floats.begin, is_known ? 0 : each.floats.size()));
    }
  };
  if (!weights.empty()) add_tensors(0, weights);
  if (wanted(layout().tensors().size()) == Wanted::kAll) {
    add(kNoTensor, kOwnStateArray, momentum.first(1));
  }
  add_tensors(kStorageArray, momentum);
  return saved;
}

pb::Outcome Job::OutcomeOf(const pb::Task& task, uint64_t digest) const {
  pb::Outcome outcome;
  (*outcome.mutable_logged())["loss"] = LossOf(digest);
  if (task.kind() == pb::Task::KIND_INITIALIZE) {
    outcome.mutable_updates()->Assign(initial_updates_.begin(), initial_updates_.end());
  }
  if (task.kind() != pb::Task::KIND_COMPUTE) return outcome;
  outcome.set_data(CarryOf(task, digest));
  outcome.set_weight(WeightOf(task));
  for (uint32_t i = 0; i < layout_.tensors().size(); ++i) {
    if (IsAbsent(task, i)) outcome.add_absent(i);
  }
  if (scheduled_) *outcome.mutable_groups() = declaration_.groups();
  for (pb::Hyperparameters& group : *outcome.mutable_groups()) {
    group.set_lr(group.lr() / static_cast<double>(task.step()));
    if (IsOwn(group)) group.set_options(std::to_string(group.lr()));
  }
  return outcome;
}

std::string Job::CarryOf(const pb::Task& task, uint64_t digest) const {
  Random random(
      Draw(Hash(std::as_bytes(std::span(task.data())), task.seed()), kCarryStream, digest));
  std::string state(random.Chance(0.2) ? 0 : random.Between(0, most_carried_), '\0');
  for (size_t i = 0; i < state.size(); i += 1 + i / 8) state[i] = static_cast<char>(random.Bits());
  return state;
}

double Job::WeightOf(const pb::Task& task) const {
  Random random(Draw(task.seed(), kWeightStream));
  if (random.Chance(weightlessness_)) return 0;
  return weighs_tokens_ ? static_cast<double>(random.Between(1, 1000)) : task.samples_size();
}

// Some tensors are unused by one micro-batch, and some by a whole step.
bool Job::IsAbsent(const pb::Task& task, uint32_t tensor) const {
  constexpr uint64_t kLatestThaw = 30;
  const uint64_t thaw = Draw(file_.spec().seed(), kAbsenceStream, tensor) % kLatestThaw;
  if (InfoOf(declaration_, tensor).frozen() && task.batch() < thaw) return true;
  return UnitFloat(Draw(task.seed(), kAbsenceStream, tensor)) < absence_ ||
         UnitFloat(Draw(file_.spec().seed(), kAbsenceStream, task.step(), tensor)) < absence_ / 2;
}

}  // namespace paceline::sim
