// What becomes of a gradient, given each shard's measure of it.
#pragma once

#include <span>
#include <utility>

#include "proto/protocol.pb.h"

namespace paceline {

// Sets the norm, and whether to skip the step or how to scale it. A limit of 0 is none.
void Judge(std::span<const pb::Ready* const> parts, double clip_grad_norm, pb::Verdict& verdict);

// Whether `verdict` is the later one.
inline bool Supersedes(const pb::Verdict& verdict, const pb::Verdict& other) {
  return std::pair(verdict.step(), verdict.snapshot_step()) >
         std::pair(other.step(), other.snapshot_step());
}

}  // namespace paceline
