// A worker as a holder itself: it follows the plan from one worker group to the next, and takes its
// state along.
//
// When a group is announced, the last one ends at once. When the new one opens, a donor goes on
// with the holder that it has, and a newcomer makes a fresh one and copies a donor's state into it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "core/membership/coordinator_link.h"
#include "core/reduce/aggregator.h"
#include "core/reduce/group_session.h"
#include "core/worker/first_weights.h"
#include "core/worker/holders.h"

namespace paceline {

class GroupMember final : public Holders {
 public:
  // `env` must let the worker dial itself. `servers` is null if the job has none.
  GroupMember(Environment& env, CoordinatorLink& coordinator, Aggregator& gradients,
              FirstWeights& first_weights, Holders* servers);

  Weights FollowPlan(const pb::Plan& plan) override;
  void OnDecision(const pb::Message& message);
  // Applies a step that has been committed, and fetches the weights that it does not hold.
  void Apply();
  // Null unless it has the state.
  Shard* shard() { return holder() != nullptr ? &holder_->shard() : nullptr; }
  // Null unless it is in a group.
  CallBarrier* barrier() { return session_ ? &session_->barrier() : nullptr; }
  // Fetches the weights that a call has left stale. Returns whether it has all.
  bool FetchWeights();
  // A replica has saved its state.
  void OnSaved(const pb::Outcome& outcome) {
    if (holder() != nullptr) holder_->shard().OnWritten(outcome.absent());
  }
  // As in Fetcher.
  std::optional<Slice> Gather(const Fetcher::Read& read) {
    return session_ && holder() != nullptr ? session_->fetcher().Gather(read) : std::nullopt;
  }
  // Leaves the group. The coordinator then makes another, with or without this worker.
  void Quit();
  // The state of the trainers' own optimizer is gone, so the holder is of no more use.
  void LoseState();

  [[nodiscard]] bool Admits(LinkId link, const pb::Message& message) const override;
  Slice Place(LinkId link, const pb::Message& message, size_t bytes) override;
  void OnMessage(LinkId link, const pb::Message& message, Slice payload) override;
  bool OnClosed(LinkId link) override { return session_ && session_->OnClosed(link); }
  Time Advance(const pb::Plan& plan, Outbox& outbox) override;
  void ServeRows(Trainer& trainer) override;

  [[nodiscard]] std::optional<Step> step() const override;
  [[nodiscard]] std::optional<RangeSet> Pending() const override;
  [[nodiscard]] Step newest() const override {
    return Step{holder_ ? holder_->decision().step() : 0};
  }
  [[nodiscard]] std::span<const Slice> weights() const override {
    return std::span(holder_->shard().arrays()).first(1);
  }
  Dialer* leader() override { return session_ ? &session_->leader() : nullptr; }
  [[nodiscard]] Fence leader_fence() const override { return fence_.Within(announced_); }
  [[nodiscard]] bool CopiesGradients() const override {
    return session_ && session_->members().CopiesGradients();
  }
  [[nodiscard]] std::string Awaited() const override;

  // Null unless it has the state.
  [[nodiscard]] const Holder* holder() const {
    return holder_ && holder_->loaded() && !lost_ ? &*holder_ : nullptr;
  }
  // Whether the job counts on that state.
  [[nodiscard]] bool IsCountedOn() const { return holder() != nullptr && Rank(); }
  // Whether it is in a group, and its open step still lacks that micro-batch.
  [[nodiscard]] bool Lacks(Step step, MicroBatch micro_batch) const;
  // The group that it is in, or 0.
  [[nodiscard]] uint64_t group() const { return session_ ? announced_ : 0; }
  DeviceAllReduce* devices() { return session_ ? session_->devices() : nullptr; }

  void FillReport(pb::Report& report) const;
  void Describe(pb::Vitals& vitals) const;

 private:
  enum class Stage : uint8_t { kAnnounced, kOpen, kQuit };

  [[nodiscard]] const pb::Plan& plan() const { return *coordinator_.plan(); }
  [[nodiscard]] std::optional<uint32_t> Rank() const;
  Weights Enter(uint32_t rank);

  Environment& env_;
  CoordinatorLink& coordinator_;
  Aggregator& gradients_;
  FirstWeights& first_weights_;
  Holders* servers_;
  Fence fence_;

  // A holder that is lost or left behind still answers lookups, until the next replaces it.
  std::optional<Holder> holder_;
  uint64_t entered_ = 0;  // The last group that the holder was in.
  RangeSet first_held_;   // When it entered that one.
  RangeSet target_;
  bool lost_ = false;

  uint64_t announced_ = 0;  // The newest group.
  Stage stage_ = Stage::kAnnounced;
  std::optional<GroupSession> session_;
};

}  // namespace paceline
