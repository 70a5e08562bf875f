// A shard's way through the open step, whether in a server or in a lineup: it tallies what arrives,
// and tells the lead what it holds and when it is ready.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "core/step/inbox.h"

namespace paceline {

class Follower {
 public:
  // `place` is its number among the lead's followers.
  Follower(Environment& env, const pb::Declaration& declaration, Range range, uint32_t place)
      : env_(env), inbox_(env, declaration, range), place_(place) {}

  // Each is as in Node, for a push or a part. A link that talks nonsense goes to `faulty`.
  Slice Place(LinkId link, const pb::Message& message, size_t bytes, const Tally& tally);
  void OnMessage(LinkId link, const pb::Message& message, Slice payload);
  void OnClosed(LinkId link) { inbox_.OnClosed(link); }

  // Starts on a step, unless it has. What comes for up to `ahead` later steps is kept for them.
  void Open(Step step, uint32_t ahead);
  // Moves what has arrived to `tally`, which must be at the same step.
  void Collect(Tally& tally);
  void SetReady(pb::Ready ready);

  // What the lead has yet to hear on that link, if anything.
  std::optional<pb::Holding> News(LinkId lead, const Tally& tally);

  [[nodiscard]] bool ready() const { return ready_.has_value(); }
  // The caller is to close these.
  std::vector<LinkId> TakeFaulty() { return std::exchange(faulty_, {}); }
  // Why the job cannot go on, or empty.
  [[nodiscard]] const std::string& failure() const { return failure_; }

 private:
  Environment& env_;
  Inbox inbox_;
  uint32_t place_;
  std::vector<LinkId> faulty_;
  std::string failure_;

  Step step_{};
  std::optional<pb::Ready> ready_;
  std::vector<MicroBatch> unannounced_;
  bool collecting_ = false;  // The tally has got to this step.
  bool has_news_ = false;
  std::optional<LinkId> told_;
};

}  // namespace paceline
