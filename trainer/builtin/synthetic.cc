#include "trainer/builtin/synthetic.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <map>
#include <thread>
#include <utility>

#include "core/base/random.h"
#include "core/base/status_macros.h"
#include "trainer/builtin/noise.h"
#include "trainer/builtin/synthetic_tables.h"

namespace paceline {
namespace {

// Offers are of this many floats.
constexpr size_t kBucketFloats = size_t{1} << 20;

class Synthetic final : public Model {
 public:
  Synthetic(const pb::JobSpec& job, uint32_t trainer)
      : seed_(job.seed()), batch_size_(job.batch_size()), tables_(job) {
    const pb::Synthetic& spec = job.model().synthetic();
    fixed_ = spec.gradient() == pb::Synthetic::GRADIENT_FIXED;
    const bool slow = std::ranges::count(spec.slow_trainers(), static_cast<int32_t>(trainer)) > 0;
    wait_ = Milliseconds(spec.compute_milliseconds() * (slow ? spec.slowdown() : 1));
    for (const pb::Synthetic::Tensor& tensor : spec.tensors()) {
      tensors_.push_back(
          {fmt::format("t{}", tensors_.size()), {tensor.shape().begin(), tensor.shape().end()}});
    }
  }

  std::vector<ModelTensor> tensors() const override {
    std::vector<ModelTensor> all = tensors_;
    for (ModelTensor& table : tables_.Tensors()) all.push_back(std::move(table));
    return all;
  }

  uint64_t data_size() const override { return batch_size_; }
  bool shuffled() const override { return false; }

  void Initialize(uint64_t /*seed*/, Output weights) override {
    held_gradients_.erase(weights.base);
    for (size_t t = 0; t < tensors_.size(); ++t) {
      FillWithNoise(Draw(seed_, NoiseFor::kInitialWeights, t), {weights[t], tensors_[t].size()});
    }
    tables_.Initialize(weights);
  }

  absl::StatusOr<std::optional<double>> Compute(const MicroBatch& micro_batch, Input weights,
                                                Output gradient, TableRows& rows) override {
    const Clock::time_point start = Clock::now();
    ASSIGN_OR_RETURN(Squares squares, tables_.Compute(micro_batch, rows));
    std::optional<double> loss;
    if (fixed_) {
      MaybeWriteFixedGradient(micro_batch.number, gradient);
    } else {
      WriteQuadraticGradient(micro_batch, weights, gradient, squares);
      loss = squares.sum / 2 / static_cast<double>(std::max<uint64_t>(squares.count, 1));
    }
    if (micro_batch.offer && !tensors_.empty()) {
      RETURN_IF_ERROR(OfferBuckets(start, gradient, micro_batch.offer));
    }
    WaitUntil(1, start);
    return loss;
  }

  std::vector<Result> logged() const override {
    if (tables_.empty()) return {};
    return {{"rows", static_cast<double>(tables_.IdCount())}};
  }

  absl::StatusOr<std::vector<Result>> Evaluate(Input /*weights*/, TableRows& /*rows*/) override {
    return std::vector<Result>();
  }

 private:
  using Clock = std::chrono::steady_clock;
  using Milliseconds = std::chrono::duration<double, std::milli>;

  void WaitUntil(double share, Clock::time_point start) const {
    std::this_thread::sleep_for(share * wait_ - (Clock::now() - start));
  }

  // The second half of the wait stands for a backward pass, which ends with the first tensor.
  absl::Status OfferBuckets(Clock::time_point start, Output gradient, const Offer& offer) const {
    std::span<const float> rest(gradient[0],
                                gradient[tensors_.size() - 1] + tensors_.back().size());
    const auto all = static_cast<double>(rest.size());
    while (!rest.empty()) {
      const size_t begin = (rest.size() - 1) / kBucketFloats * kBucketFloats;
      WaitUntil(1 - static_cast<double>(begin) / all / 2, start);
      RETURN_IF_ERROR(offer(rest.subspan(begin)));
      rest = rest.first(begin);
    }
    return absl::OkStatus();
  }

  void MaybeWriteFixedGradient(uint32_t micro_batch, Output gradient) {
    const auto held = held_gradients_.find(gradient.base);
    if (held != held_gradients_.end() && held->second == micro_batch) return;
    for (size_t t = 0; t < tensors_.size(); ++t) {
      FillWithNoise(Draw(seed_, NoiseFor::kFixedGradient, micro_batch, t),
                    {gradient[t], tensors_[t].size()});
    }
    held_gradients_[gradient.base] = micro_batch;
  }

  void WriteQuadraticGradient(const MicroBatch& micro_batch, Input weights, Output gradient,
                              Squares& squares) const {
    for (size_t t = 0; t < tensors_.size(); ++t) {
      uint64_t key = Draw(seed_, NoiseFor::kTarget, micro_batch.step, micro_batch.number, t);
      SubtractNoise(weights[t], key, {gradient[t], tensors_[t].size()}, squares);
    }
  }

  uint64_t seed_;
  uint64_t batch_size_;
  bool fixed_;
  Milliseconds wait_;
  std::vector<ModelTensor> tensors_;  // The dense ones.
  SyntheticTables tables_;
  std::map<const float*, uint32_t> held_gradients_;  // The micro-batch that each buffer holds.
};

}  // namespace

std::unique_ptr<Model> MakeSynthetic(const pb::JobSpec& spec, uint32_t trainer) {
  return std::make_unique<Synthetic>(spec, trainer);
}

}  // namespace paceline
