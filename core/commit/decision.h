// Decides whether to skip a step and how to clip it, from each holder's measure of its gradient.
#pragma once

#include <span>
#include <utility>

#include "proto/protocol.pb.h"

namespace paceline {

// Of the gradient that has those parts. Infinity if it is not finite.
double NormOf(std::span<const pb::Ready* const> parts);

// Sets the norm, and whether to skip the step or how to scale it. A `clip_grad_norm` of 0 clips
// nothing.
void SetSkipAndClip(std::span<const pb::Ready* const> parts, double clip_grad_norm,
                    pb::Decision& decision);

// Whether `decision` is the later one.
inline bool Supersedes(const pb::Decision& decision, const pb::Decision& other) {
  return std::pair(decision.step(), decision.snapshot_step()) >
         std::pair(other.step(), other.snapshot_step());
}

}  // namespace paceline
