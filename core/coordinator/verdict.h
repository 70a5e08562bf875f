// Decides whose fault a mismatch is: a pure function of it and of the earlier findings.
//
// A machine's fault stays with the machine, and a script's goes wherever the script runs. So where
// the evidence leaves that open, the job takes its steps again with fresh trainers: an *inquiry*.
// At most one worker is ever quarantined without that proof, so no script can use up a cluster.
#pragma once

#include <cstdint>
#include <string>

#include "proto/storage.pb.h"

namespace paceline {

struct Verdict {
  enum class Kind : uint8_t {
    kExpected,    // A replay differs from a first time that is in doubt anyway.
    kInquire,     // Go back, and see whether it happens again.
    kQuarantine,  // The same, without that worker.
    kFail,
  };

  Kind kind = Kind::kFail;
  std::string suspect;       // The process that stands alone, if any.
  bool is_repeated = false;  // It has done so before, with another trainer.
  bool confirmed = false;    // Of a quarantine: its trainer was as fresh as the others.
  pb::Findings findings;     // With the case and the doubts as they are now.
};

Verdict Judge(const pb::Mismatch& mismatch, const pb::Findings& findings);

// Whether some trainer has given two results for the same micro-batch.
bool HasUnsteadyTrainer(const pb::Mismatch& mismatch);
bool HasOtherHyperparameters(const pb::Mismatch& mismatch);
bool HasOtherSamples(const pb::Mismatch& mismatch);
// What the micro-batch changed in a trainer that then gave another result for it, or empty.
std::string ChangeThatMatters(const pb::Mismatch& mismatch);

}  // namespace paceline
