// The reducer of a step that is made of all its micro-batches, in a server or in a group's member.
//
// It accumulates the first whole copy of each micro-batch, and tells the leader which it has. Once
// it has them all and their sum is known, it prepares the holder and votes that it is ready.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "core/commit/holder.h"
#include "core/membership/chunk_map.h"
#include "core/reduce/fetcher.h"
#include "core/reduce/inbox.h"
#include "core/reduce/reducer.h"
#include "core/reduce/summation.h"
#include "core/runtime/background.h"

namespace paceline {

class SyncReducer final : public Reducer {
 public:
  // For the steps after the holder's last decision. `runs` are as in ChecksumState(). Keeps the
  // references.
  SyncReducer(Environment& env, Holder& holder, const HolderSpec& self, std::vector<Range> runs,
              Summation& summation, const Fetcher& fetcher);

  Slice Place(LinkId link, const pb::Message& message, size_t bytes) override;
  void OnMessage(LinkId link, const pb::Message& message, Slice payload) override;
  void OnClosed(LinkId link) override { inbox_.OnClosed(link); }
  void OnDecision(const pb::Decision& decision) override;
  void Advance() override;
  std::optional<pb::Vote> Vote(LinkId leader) override;
  [[nodiscard]] Time next_vote() const override {
    return unannounced_.empty() ? kNever : announce_at_;
  }

  // Whether the shard's accumulator has all that this reducer has been sent of that step.
  [[nodiscard]] bool HasAllOf(Step step) const {
    return started_ && step == step_ && step == Next(holder_.shard().step()) &&
           accumulator_.complete();
  }

 private:
  void Open(Step step);
  // Moves what has arrived whole from the inbox to the accumulator.
  void Collect();
  void SumAhead();
  void Prepare();
  // Checksums the state, if the leader has asked for that.
  void Compare();

  Environment& env_;
  Holder& holder_;
  Accumulator& accumulator_;
  Summation& summation_;
  const Fetcher& fetcher_;
  Stripes chunk_;
  bool sums_;  // Or else one push tells it of all micro-batches, which is no news to the leader.
  std::vector<Range> runs_;
  uint32_t voter_;
  Inbox inbox_;
  bool started_ = false;  // The accumulator no longer has a step of an earlier group.

  // Of the open step.
  Step step_{};
  std::optional<pb::Ready> ready_;
  pb::Position position_ = pb::POSITION_UNKNOWN;
  std::vector<MicroBatch> unannounced_;
  Time announce_at_{};
  bool has_news_ = false;
  bool has_drafts_ = false;
  size_t messages_to_skip_ = 0;  // Before it looks at the drafts again.
  std::optional<LinkId> told_;
  Step compared_step_{};  // The last for which the leader has asked for checksums.
  std::optional<pb::StateChecksums> state_;
  Background<pb::StateChecksums> comparing_;
};

}  // namespace paceline
