// How pushes get into a server's shard: all of a step's together, or one by one as they come.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/shard/shard.h"
#include "core/step/backlog.h"
#include "core/step/follower.h"

namespace paceline {

class Intake {
 public:
  virtual ~Intake() = default;

  // As in Node, for a push or a part. OnMessage() returns the links that have talked nonsense.
  virtual Slice Place(LinkId link, const pb::Message& message, size_t bytes) = 0;
  virtual std::vector<LinkId> OnMessage(LinkId link, const pb::Message& message, Slice payload) = 0;
  virtual void OnClosed(LinkId link) = 0;

  // What the lead has yet to hear on that link, if anything.
  virtual std::optional<pb::Holding> News(LinkId lead) = 0;
  [[nodiscard]] virtual bool CanApply(const pb::Verdict& verdict) const = 0;
  // Adds the ledger's lines to `ledger`, unless that is null.
  virtual void Apply(const pb::Verdict& verdict, Backlog* ledger) = 0;

  // Why the job cannot go on, or empty.
  [[nodiscard]] virtual std::string failure() const { return ""; }
};

class LockstepIntake final : public Intake {
 public:
  LockstepIntake(Environment& env, Shard& shard, uint32_t server);

  Slice Place(LinkId link, const pb::Message& message, size_t bytes) override;
  std::vector<LinkId> OnMessage(LinkId link, const pb::Message& message, Slice payload) override;
  void OnClosed(LinkId link) override { follower_.OnClosed(link); }
  std::optional<pb::Holding> News(LinkId lead) override;
  [[nodiscard]] bool CanApply(const pb::Verdict& verdict) const override;
  void Apply(const pb::Verdict& verdict, Backlog* ledger) override;
  [[nodiscard]] std::string failure() const override { return follower_.failure(); }

 private:
  Shard& shard_;
  Follower follower_;
};

}  // namespace paceline
