#include "sim/lineup_checker.h"

#include <algorithm>
#include <utility>

#include "proto/status.pb.h"

namespace paceline::sim {

LineupChecker::LineupChecker(World& world, const Reference& reference, Cluster& cluster)
    : world_(world), reference_(reference), cluster_(cluster) {
  world_.Observe(*this);
}

void LineupChecker::KillOneMember() {
  kill_after_ = world_.random().Between(1, 10 * uint64_t{reference_.steps()});
}

void LineupChecker::OnSend(Process& from, const pb::Message& message, const Slice& /*payload*/) {
  const pb::Lineup& lineup = message.plan().lineup();
  if (lineup.open() && lineups_.try_emplace(lineup.number(), lineup).second) {
    world_.Count(lineup.donors() == 0 ? "lineups from a checkpoint"
                 : std::cmp_less(lineup.donors(), lineup.members_size()) ? "lineups with newcomers"
                                                                         : "lineups of survivors");
  }
  if (killed_ && message.generation() > 1) world_.Fail("one member's death cost a rollback");
  if (message.lineup() == 0) return;
  if (message.has_verdict()) CheckVerdict(from, message);

  // A replica changes only once a step is committed, and then its worker pushes nothing of that
  // one.
  for (const pb::Piece& piece : message.push().pieces()) {
    const uint64_t step = piece.contribution().weights_step();
    if (piece.outcome().logged().at("loss") != Job::LossOf(reference_.at(step).digest)) {
      world_.Fail("{}'s weights for step {} differ from the plain loop's", from.name(), step);
    }
  }
  if (from.role() == pb::ROLE_WORKER) MaybeKill(from);
}

void LineupChecker::OnReceive(Process& at, const pb::Message& message, const Slice& /*payload*/) {
  if (!message.has_mean()) return;
  ++means_[{message.lineup(), message.mean().step(), at.identity().instance}];
}

void LineupChecker::CheckVerdict(const Process& lead, const pb::Message& message) {
  const auto known = lineups_.find(message.lineup());
  const uint64_t step = message.verdict().step();
  if (known == lineups_.end() || step <= known->second.verdict().step()) return;
  const pb::Lineup& lineup = known->second;
  for (const pb::Lineup::Member& member : lineup.members()) {
    // Its own never leaves its process.
    if (means_[{lineup.number(), step, member.instance()}] + 1 >= lineup.members_size()) continue;
    world_.Fail("{} committed step {} when worker-{} lacked a part of the sum", lead.name(), step,
                member.index());
  }
}

void LineupChecker::MaybeKill(Process& member) {
  if (kill_after_ != 1) {
    kill_after_ -= std::min<uint64_t>(kill_after_, 1);
    return;
  }
  const auto is_other_holder = [&](Process* process) {
    pb::Status status;
    process->node().Describe(status);
    return process != &member && process->role() == pb::ROLE_WORKER && status.ready();
  };
  if (std::ranges::none_of(cluster_.Living(), is_other_holder)) return;
  kill_after_ = 0;
  killed_ = true;
  world_.Count("members killed with no rollback");
  member.Kill();
}

}  // namespace paceline::sim
