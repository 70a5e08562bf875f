#include "core/coordinator/departure.h"

#include <algorithm>
#include <utility>

namespace paceline {

Departure::Outcome Departure::Review(const Scene& scene, Time now) {
  const Duration passed = std::min(now - std::exchange(looked_, now), timeouts_.heartbeat);
  stalled_ = scene.moved ? Duration() : stalled_ + passed;
  const bool unsaved = scene.committed > scene.checkpoint;
  if (scene.running ? scene.satisfied : !unsaved && !scene.uninformed) return Outcome::kSaved;
  if (!scene.lost && stalled_ < timeouts_.stuck) return Outcome::kPending;
  return unsaved ? Outcome::kGivenUp : Outcome::kSaved;
}

}  // namespace paceline
