// Holds each push that could still count, until the lead commits it or it no longer can.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "core/server/intake.h"
#include "core/step/inbox.h"

namespace paceline {

class FreeIntake final : public Intake {
 public:
  FreeIntake(Environment& env, const pb::JobSpec& spec, Shard& shard, uint32_t server);

  Slice Place(LinkId link, const pb::Message& message, size_t bytes) override;
  std::vector<LinkId> OnMessage(LinkId link, const pb::Message& message, Slice payload) override;
  void OnClosed(LinkId link) override { inbox_.OnClosed(link); }
  std::optional<pb::Holding> News(LinkId lead) override;
  [[nodiscard]] bool CanApply(const pb::Verdict& verdict) const override;
  void Apply(const pb::Verdict& verdict, Backlog* ledger) override;

 private:
  struct Entry {
    Parcel parcel;
    pb::Ready ready;
    bool announced = false;
  };

  [[nodiscard]] bool CouldCount(const pb::Push& push) const;
  // Leaves it alone in the shard's tally. Nothing if it is malformed.
  std::optional<pb::Ready> Measure(const Parcel& parcel);
  void Record(const pb::Push& push, const pb::Verdict& verdict, Backlog& ledger) const;

  pb::JobSpec spec_;
  Shard& shard_;
  uint32_t server_;
  Inbox inbox_;
  std::map<uint64_t, Entry> entries_;  // By id.
  std::optional<LinkId> told_;
  Step told_step_{};
};

}  // namespace paceline
