// The worker: stands between its trainers and the network. It offers them to the lead, runs what
// they are assigned once it holds that step's weights, and sends on what they compute.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/model/agenda.h"
#include "core/node/membership.h"
#include "core/node/node.h"
#include "core/worker/shard_client.h"
#include "core/worker/trainer.h"

namespace paceline {

class Worker final : public Node {
 public:
  Worker(Environment& env, TrainerHost& host, Identity identity, const pb::Endpoints& coordinator);

  Slice Place(LinkId link, const pb::Message& message, size_t bytes) override;
  void OnMessage(LinkId link, const pb::Message& message, Slice payload) override;
  void OnClosed(LinkId link) override;
  void OnTrainerExit(LinkId link, const TrainerExit& exit);
  // Hands its work back and exits.
  void OnTerminate() override { leaving_ = true; }
  Time Advance() override;
  void Describe(pb::Status& status) const override;

 private:
  // A trainer and what the lead has assigned to it.
  struct Seat {
    Trainer trainer;
    bool offered = false;
    uint32_t life = 0;
    uint64_t assignment = 0;
    Step step{};
    std::deque<MicroBatch> queue;
    std::set<uint32_t> carried;  // Those that start from carried state.
  };

  void FollowPlan();
  void OnAssignment(const pb::Assignment& assignment);
  void OnResult(const Trainer& trainer, Trainer::Result result);
  void OnFetch(const pb::Extent& extent);

  void MaybeInitialize();
  Time Train(ShardClient& shards);
  void MaybeCompute(Seat& seat, const ShardClient& shards, Step weights_step);
  void MaybeFinish(const ShardClient& shards);
  void SendRoster(ShardClient& shards);
  Time Report();
  Time Leave(ExitStatus status);

  // For a job whose program decides its steps.
  void Guide(Seat& seat, const ShardClient& shards);
  void MaybeCall(Trainer& trainer, const ShardClient& shards);
  [[nodiscard]] bool IsInLoop(const Trainer& trainer, Step step) const;
  [[nodiscard]] bool IsChief(const Seat& seat) const;
  [[nodiscard]] bool HasRunOnce() const;
  [[nodiscard]] std::optional<pb::Proposal> Proposal() const;

  static void Withdraw(Seat& seat);
  Seat* FindSeat(LinkId link);
  [[nodiscard]] bool AnyTask(bool (*test)(const pb::Task&)) const;
  [[nodiscard]] bool HasFinalWeights() const;

  Environment& env_;
  TrainerHost& host_;
  Membership membership_;
  std::vector<Seat> seats_;
  Step furthest_{};
  bool leaving_ = false;
  Time leave_by_ = kNever;

  // Until checkpoint 0 is durable.
  std::optional<pb::Snapshot> initial_;
  Slice initial_weights_;

  // Of the current generation.
  std::optional<Agenda> agenda_;
  Step last_step_{};  // That it knows.
  std::optional<ShardClient> shards_;
  std::string last_roster_;
  uint64_t rosters_ = 0;
  std::optional<pb::Outcome> results_;
  std::optional<pb::Proposal> once_;  // The last call that ran here, with its result.
  std::map<std::pair<Step, MicroBatch>, std::string> carried_;
};

}  // namespace paceline
