#include "core/worker/first_weights.h"

#include <xxhash.h>

#include <utility>

#include "core/model/placement.h"
#include "core/runtime/work.h"

namespace paceline {
namespace {

// The initial arrays have all the rows of tables too, which would not be worth making.
bool AreOfUse(const DeclaredModel& model, const pb::JobSpec& spec) {
  return model.layout().has_frozen() && model.layout().tables().empty() && !spec.has_init_from() &&
         Decide(spec.strategy(), model.declaration()) != pb::STRATEGY_PS;
}

}  // namespace

void FirstWeights::Advance(Trainer& trainer, const pb::JobSpec& spec, bool may_ask) {
  if (const std::optional<uint64_t> sum = summing_.Take()) checksum_ = *sum;
  if (working_ == &trainer && trainer.process().task() == nullptr) working_ = nullptr;
  if (has_asked_ || is_taken_ || !may_ask || !trainer.ready()) return;
  if (!AreOfUse(*trainer.process().model(), spec)) {
    has_asked_ = true;
    return;
  }
  working_ = &trainer;
  has_asked_ = trainer.idle();
  if (has_asked_) trainer.process().Run(InitializeTask(spec), {});
}

void FirstWeights::OnInitialized(const Trainer& trainer, const pb::JobSpec& spec,
                                 const TaskResult& result) {
  const DeclaredModel& model = *trainer.process().model();
  if (!result.outcome.ok() || is_taken_ || summing_.busy() || !AreOfUse(model, spec)) return;
  has_asked_ = true;
  arrays_ = result.output;
  checksum_ = 0;
  const RangeSet frozen = model.layout().Frozen({});
  summing_.Start(frozen.bytes(), [frozen, arrays = arrays_] {
    uint64_t sum = 0;
    for (const Range run : frozen) {
      ForEachStride(run, [&](Range stride) {
        sum = XXH3_64bits_withSeed(arrays.Floats(stride).floats(), stride.bytes(), sum);
      });
    }
    return sum | 1;
  });
}

Slice FirstWeights::Take(const pb::Plan& plan) {
  is_taken_ = true;
  const Slice arrays = std::exchange(arrays_, {});
  const bool fits = arrays.size() >= Layout(plan.declaration()).bytes() * 2;
  return fits && checksum_ != 0 && checksum_ == plan.frozen_checksum() ? arrays : Slice();
}

}  // namespace paceline
