#include "tools/planning/dealing.h"

#include <algorithm>

#include "core/model/layout.h"

namespace paceline {
namespace {

// The end of the largest subtree that begins at `first` and ends by `limit`.
uint64_t SubtreeEnd(uint64_t first, uint64_t limit, uint64_t micro_batches) {
  uint64_t end = first + 1;
  for (uint64_t leaves = 2; first % leaves == 0 && end < limit; leaves *= 2) {
    const uint64_t wider = std::min(first + leaves, micro_batches);
    if (wider > limit) break;
    end = wider;
  }
  return end;
}

}  // namespace

std::vector<WorkerShare> Shares(const pb::JobSpec& spec, bool sums) {
  const uint64_t micro_batches = spec.micro_batches();
  const uint64_t seats = spec.workers().trainers();
  std::vector<WorkerShare> shares(spec.workers().replicas());
  const uint64_t trainers = shares.size() * seats;
  for (uint64_t worker = 0; worker < shares.size(); ++worker) {
    WorkerShare& share = shares[worker];
    const Range own{worker * seats, (worker + 1) * seats};
    const uint64_t limit = EvenCut(micro_batches, trainers, own.end);
    for (uint64_t first = EvenCut(micro_batches, trainers, own.begin); first < limit;) {
      const uint64_t end = sums ? SubtreeEnd(first, limit, micro_batches) : first + 1;
      share.pushes.push_back(end - first);
      first = end;
    }
    const Range backups = own.Intersect({micro_batches, 2 * micro_batches});
    share.pushes.insert(share.pushes.end(), backups.size(), 1);
    for (const uint32_t push : share.pushes) share.computed += push;
  }
  return shares;
}

}  // namespace paceline
