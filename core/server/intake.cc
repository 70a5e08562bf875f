#include "core/server/intake.h"

#include <utility>

namespace paceline {

LockstepIntake::LockstepIntake(Environment& env, Shard& shard, uint32_t server)
    : shard_(shard), follower_(env, shard.declaration(), shard.range(), server) {
  follower_.Open(Next(shard_.step()), /*ahead=*/0);
}

Slice LockstepIntake::Place(LinkId link, const pb::Message& message, size_t bytes) {
  return follower_.Place(link, message, bytes, shard_.tally());
}

std::vector<LinkId> LockstepIntake::OnMessage(LinkId link, const pb::Message& message,
                                              Slice payload) {
  follower_.OnMessage(link, message, std::move(payload));
  follower_.Collect(shard_.tally());
  return follower_.TakeFaulty();
}

std::optional<pb::Holding> LockstepIntake::News(LinkId lead) {
  if (shard_.tally().complete() && !follower_.ready()) follower_.SetReady(shard_.Measure());
  return follower_.News(lead, shard_.tally());
}

bool LockstepIntake::CanApply(const pb::Verdict& verdict) const {
  return verdict.step() == Next(shard_.step()) && follower_.ready();
}

void LockstepIntake::Apply(const pb::Verdict& verdict, Backlog* ledger) {
  if (ledger != nullptr) ledger->Add(shard_.tally().Record(verdict));
  shard_.Apply(verdict);
  follower_.Open(Next(shard_.step()), /*ahead=*/0);
}

}  // namespace paceline
