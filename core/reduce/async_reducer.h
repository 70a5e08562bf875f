// The reducer of `async` and `easgd`. It measures each push that could still count, offers it to
// the leader, and keeps it until the leader commits it or it no longer can count.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "core/commit/holder.h"
#include "core/reduce/inbox.h"
#include "core/reduce/reducer.h"

namespace paceline {

class AsyncReducer final : public Reducer {
 public:
  AsyncReducer(Environment& env, const pb::JobSpec& spec, Holder& holder, uint32_t voter);

  Slice Place(LinkId link, const pb::Message& message, size_t bytes) override;
  void OnMessage(LinkId link, const pb::Message& message, Slice payload) override;
  void OnClosed(LinkId link) override { inbox_.OnClosed(link); }
  void OnDecision(const pb::Decision& decision) override;
  void Advance() override;
  std::optional<pb::Vote> Vote(LinkId leader) override;

 private:
  struct Entry {
    Gradient gradient;
    pb::Ready ready;
    bool announced = false;
  };

  [[nodiscard]] bool CouldCount(const pb::Push& push) const;
  // Makes it the only push in the shard's accumulator. Returns false if it is malformed.
  bool Load(const Gradient& gradient);
  // Holds the push that is being measured, once that is done. Returns false until then.
  bool FinishReducing();
  // Prepares the holder with the push that the leader has committed, and hands it the decision.
  void PassOnDecision();
  void Record(const pb::Push& push, const pb::Decision& decision, Backlog& ledger) const;
  void ForgetWhatCannotCount();

  pb::JobSpec spec_;
  Holder& holder_;
  Shard& shard_;
  uint32_t voter_;
  Inbox inbox_;
  pb::Decision decision_;  // The holder hears of it once its push is in the accumulator.
  // The accumulator has one push at a time, to measure it or to apply it.
  std::deque<Inbox::Delivery> unreduced_;
  std::optional<Gradient> reducing_;
  bool applying_ = false;
  std::map<uint64_t, Entry> entries_;  // By id.
  std::optional<LinkId> told_;
  Step told_step_{};
};

}  // namespace paceline
