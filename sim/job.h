// The job of one run: its spec, its model, and what its trainers compute.
//
// The model is nonsense, but every bit of a gradient depends on the weights, the samples, the seed
// and the carried state, and whatever a shard must not read is NaN.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/membership/grid.h"
#include "core/model/layout.h"
#include "core/model/mode.h"
#include "proto/protocol.pb.h"
#include "sim/pace.h"
#include "sim/random.h"
#include "sim/script.h"

namespace paceline::sim {

// Trainers work on half a block at a time.
inline constexpr uint64_t kStretchFloats = kBlockFloats / 2;
inline constexpr const char* kRaised = "the user's code raised";

// What a draw is for, so that no two depend on each other.
enum Stream : uint8_t {
  kJobStream,
  kWeightStream,
  kAbsenceStream,
  kOverflowStream,
  kCarryStream,
  kModeStream,
  kPaceStream,
  kGridStream
};

uint64_t Hash(std::span<const std::byte> bytes, uint64_t seed = 0);

class Job {
 public:
  // A job with nothing drawn: a small dense model, over TCP, whose workers each compute one
  // micro-batch a step, in up to 200 ms. It has two servers, unless its strategy is `allreduce`.
  struct Plain {
    uint32_t workers = 0;
    uint64_t steps = 0;
    pb::Strategy strategy = pb::STRATEGY_PS;
    pb::Mode mode = pb::MODE_SYNC;
    uint64_t checkpoint_steps = 0;
    bool own_optimizer = false;
    bool resident = false;
    int32_t state_copies = 0;
    std::optional<double> check_fraction;
    GridRules grid_rules;
  };

  explicit Job(uint64_t seed);
  explicit Job(Plain plain);

  [[nodiscard]] const GridRules& grid_rules() const { return grid_rules_; }
  // Draws anew all that may change when a job is resumed.
  void Rearrange(pb::JobSpec& spec, Random& random) const;

  // Each works on the stretch that starts at float `begin`. The digests of all stretches add up to
  // the digest of the weights. `arrays` is the whole of the weights, and of any state after them.
  void Initialize(const pb::Task& task, uint64_t begin, float* arrays) const;
  void Differentiate(const pb::Task& task, uint64_t begin, const float* weights,
                     float* gradient) const;
  static uint64_t Digest(uint64_t begin, const float* weights);

  // What a trainer's own optimizer does to a tensor, with its momentum and its group's options.
  static void ApplyOwn(Range tensor, std::string_view options, const float* gradient,
                       float* weights, float* momentum);
  // The state that it saves, whose size is no whole number of floats.
  static std::string SaveOwn(std::span<const float> momentum);
  // The same for a resident model, in records. With `weights`, only that share of it and of them.
  [[nodiscard]] std::string SaveResident(std::span<const float> momentum,
                                         std::span<const float> weights = {},
                                         std::string_view share = {}) const;

  // The loss that it logs stands for the digest of the weights that were read.
  [[nodiscard]] pb::Outcome OutcomeOf(const pb::Task& task, uint64_t digest) const;
  static double LossOf(uint64_t digest) { return static_cast<double>(digest >> 32); }

  [[nodiscard]] const pb::TrainingJob& file() const { return file_; }
  [[nodiscard]] const pb::Declaration& declaration() const { return declaration_; }
  [[nodiscard]] const Layout& layout() const { return layout_; }
  [[nodiscard]] const pb::JobSpec& spec() const { return file_.spec(); }
  [[nodiscard]] bool sync() const { return spec().mode() == pb::MODE_SYNC; }
  [[nodiscard]] bool narrows() const { return spec().gradients() == pb::GRADIENT_FORMAT_BF16; }
  // Whether pushes count as they come, so that the faults decide the result.
  [[nodiscard]] bool asynchronous() const { return IsAsynchronous(spec()); }
  // The most batches that go into one push.
  [[nodiscard]] uint64_t period() const;
  [[nodiscard]] pb::Strategy strategy() const { return strategy_; }
  // At its start, if the program decides the job's steps.
  [[nodiscard]] const std::optional<Script>& script() const { return script_; }
  // Empty unless the job starts with optimizer state.
  [[nodiscard]] const std::vector<uint64_t>& initial_updates() const { return initial_updates_; }
  [[nodiscard]] uint32_t initial_arrays() const { return initial_arrays_; }
  // How long a micro-batch takes at most, on a trainer that is well.
  [[nodiscard]] Duration compute() const { return compute_; }
  [[nodiscard]] Pace pace() const { return {pass_, std::max<uint64_t>(layout_.bytes(), 1)}; }
  // The batch, if any, whose first micro-batch always raises. The job may end before it.
  [[nodiscard]] std::optional<Step> doomed_step() const { return doomed_step_; }

 private:
  Job(bool crowded, pb::JobSpec mode, Random random);

  [[nodiscard]] std::string CarryOf(const pb::Task& task, uint64_t digest) const;
  [[nodiscard]] double WeightOf(const pb::Task& task) const;
  [[nodiscard]] bool IsAbsent(const pb::Task& task, uint32_t tensor) const;

  bool crowded_ = false;
  pb::Strategy strategy_ = pb::STRATEGY_PS;
  pb::Declaration declaration_;
  Layout layout_;
  pb::TrainingJob file_;
  std::vector<float> noise_;
  Duration compute_;
  Duration pass_{};
  bool scheduled_ = false;
  bool weighs_tokens_ = false;
  double absence_ = 0;
  double weightlessness_ = 0;
  double overflow_ = 0;
  std::optional<Step> doomed_step_;
  std::optional<Script> script_;
  std::vector<uint64_t> initial_updates_;
  uint32_t initial_arrays_ = 1;
  uint64_t most_carried_ = 0;  // In bytes.
  GridRules grid_rules_;
};

}  // namespace paceline::sim
