#include "tools/planning/dealing.h"

#include <algorithm>
#include <bit>

#include "core/model/layout.h"

namespace paceline {
// A run is summed two leaves at a time, and a sum is kept for each level above those.
WorkerShare ShareOfATrainer(uint32_t micro_batches, bool folds) {
  WorkerShare share{.computed = micro_batches, .buffers = micro_batches};
  if (!folds || micro_batches < 2) {
    share.pushes.assign(micro_batches, 1);
    return share;
  }
  uint32_t sums = 0;
  for (uint32_t left = micro_batches; left > 0; left -= share.pushes.back()) {
    const uint32_t levels = std::bit_width(left) - 1;
    if (levels > 0) sums = std::max<uint32_t>(sums, share.pushes.size() + std::max(levels, 2U) - 1);
    share.pushes.push_back(std::bit_floor(left));
  }
  share.buffers = 2 + sums;
  return share;
}

std::vector<WorkerShare> Shares(const pb::JobSpec& spec,
                                const std::function<bool(uint32_t)>& folds) {
  const uint64_t micro_batches = spec.micro_batches();
  const uint64_t each = spec.workers().trainers();
  std::vector<WorkerShare> shares(spec.workers().replicas());
  const uint64_t trainers = shares.size() * each;
  for (uint64_t trainer = 0; trainer < trainers; ++trainer) {
    const bool is_backup = trainer >= micro_batches && trainer < 2 * micro_batches;
    const uint32_t count = is_backup ? 1
                                     : EvenCut(micro_batches, trainers, trainer + 1) -
                                           EvenCut(micro_batches, trainers, trainer);
    const WorkerShare own = ShareOfATrainer(count, folds(count));
    WorkerShare& share = shares[trainer / each];
    share.computed += own.computed;
    share.buffers += own.buffers;
    share.pushes.insert(share.pushes.end(), own.pushes.begin(), own.pushes.end());
    // Equal runs of neighbouring trainers are siblings, if they are aligned.
    const bool aligned = folds(count) && std::has_single_bit(count) && std::has_single_bit(each) &&
                         (micro_batches % trainers == 0 || (!is_backup && count == 1));
    for (auto& pushes = share.pushes;
         aligned && pushes.size() > 1 && pushes.back() == pushes[pushes.size() - 2];) {
      share.buffers += pushes.back() == 1 && pushes.size() == 2 ? 1 : 0;
      pushes.pop_back();
      pushes.back() *= 2;
    }
  }
  return shares;
}

}  // namespace paceline
