#include "trainer/builtin/synthetic.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <map>
#include <thread>

#include "core/random.h"

namespace paceline {
namespace {

// What a random number is for. It follows the seed in the number's path.
enum Purpose { kInitialWeights = 0, kTarget = 1, kFixedGradient = 2 };

// Returns a value in [-1, 1) and advances `key`. A Weyl sequence costs one addition an element, and
// its values still differ enough by place and key to expose a misplaced block.
float Next(uint64_t& key) {
  const float value = 2 * UnitFloat(key) - 1;
  key += 0x9e3779b97f4a7c15;
  return value;
}

void Fill(uint64_t key, std::span<float> out) {
  for (float& value : out) value = Next(key);
}

class Synthetic final : public Model {
 public:
  Synthetic(const pb::JobSpec& job, uint32_t trainer)
      : seed_(job.seed()), batch_size_(job.batch_size()) {
    const pb::Synthetic& spec = job.model().synthetic();
    fixed_ = spec.gradient() == pb::Synthetic::GRADIENT_FIXED;
    const bool slow = std::ranges::count(spec.slow_trainers(), static_cast<int32_t>(trainer)) > 0;
    wait_ = Milliseconds(spec.compute_milliseconds() * (slow ? spec.slowdown() : 1));
    for (const pb::Synthetic::Tensor& tensor : spec.tensors()) {
      tensors_.push_back(
          {fmt::format("t{}", tensors_.size()), {tensor.shape().begin(), tensor.shape().end()}});
    }
  }

  std::vector<ModelTensor> tensors() const override { return tensors_; }
  uint64_t data_size() const override { return batch_size_; }
  bool shuffled() const override { return false; }

  void Initialize(uint64_t /*seed*/, Output weights) override {
    held_gradients_.erase(weights.base);
    for (size_t t = 0; t < tensors_.size(); ++t) {
      Fill(Draw(seed_, kInitialWeights, t), {weights[t], tensors_[t].size()});
    }
  }

  std::optional<double> Compute(const MicroBatch& micro_batch, Input weights,
                                Output gradient) override {
    const auto start = std::chrono::steady_clock::now();
    std::optional<double> loss;
    if (fixed_) {
      MaybeWriteFixedGradient(micro_batch.number, gradient);
    } else {
      loss = WriteQuadraticGradient(micro_batch, weights, gradient);
    }
    std::this_thread::sleep_for(wait_ - (std::chrono::steady_clock::now() - start));
    return loss;
  }

  std::vector<Result> Evaluate(Input /*weights*/) override { return {}; }

 private:
  using Milliseconds = std::chrono::duration<double, std::milli>;

  void MaybeWriteFixedGradient(uint32_t micro_batch, Output gradient) {
    const auto held = held_gradients_.find(gradient.base);
    if (held != held_gradients_.end() && held->second == micro_batch) return;
    for (size_t t = 0; t < tensors_.size(); ++t) {
      Fill(Draw(seed_, kFixedGradient, micro_batch, t), {gradient[t], tensors_[t].size()});
    }
    held_gradients_[gradient.base] = micro_batch;
  }

  // Returns half the mean square of the gradient.
  double WriteQuadraticGradient(const MicroBatch& micro_batch, Input weights,
                                Output gradient) const {
    double squares = 0;
    uint64_t elements = 0;
    for (size_t t = 0; t < tensors_.size(); ++t) {
      const float* const in = weights[t];
      const std::span<float> out(gradient[t], tensors_[t].size());
      uint64_t key = Draw(seed_, kTarget, micro_batch.step, micro_batch.number, t);
      for (size_t i = 0; i < out.size(); ++i) {
        out[i] = in[i] - Next(key);
        squares += double{out[i]} * out[i];
      }
      elements += out.size();
    }
    return squares / 2 / static_cast<double>(elements);
  }

  uint64_t seed_;
  uint64_t batch_size_;
  bool fixed_;
  Milliseconds wait_;
  std::vector<ModelTensor> tensors_;
  std::map<const float*, uint32_t> held_gradients_;  // The micro-batch that each buffer holds.
};

}  // namespace

std::unique_ptr<Model> MakeSynthetic(const pb::JobSpec& spec, uint32_t trainer) {
  return std::make_unique<Synthetic>(spec, trainer);
}

}  // namespace paceline
