// A worker's side of one generation's servers: it pushes to them, and keeps their weights fresh.
//
// In an asynchronous mode each trainer reads weights of its own, so the worker pulls only where a
// loop ends, and step() is then the oldest that it has. Replicas get weights only in answer to
// their calls, so for them step() says no more than that every server has answered.
#pragma once

#include <cstddef>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "core/reduce/aggregator.h"
#include "core/reduce/holder_links.h"
#include "core/worker/holders.h"
#include "core/worker/server_reads.h"

namespace paceline {

//
// If each chunk is on several servers, it pushes to all of them and reads from one, and its links
// last only as long as the plan's group.
class ServerClient final : public Holders {
 public:
  ServerClient(Environment& env, Fence fence, const pb::Plan& plan, Aggregator& gradients);

  Weights FollowPlan(const pb::Plan& plan) override;
  [[nodiscard]] bool Admits(LinkId link, const pb::Message& message) const override {
    return links_ && links_->Find(link) && fence_.Admits(message);
  }
  Slice Place(LinkId link, const pb::Message& message, size_t bytes) override;
  void OnMessage(LinkId link, const pb::Message& message, Slice payload) override;
  bool OnClosed(LinkId link) override;
  Time Advance(const pb::Plan& plan, Outbox& outbox) override;
  void ServeRows(Trainer& trainer) override;

  [[nodiscard]] std::optional<Step> step() const override;
  [[nodiscard]] std::optional<RangeSet> Pending() const override;
  [[nodiscard]] Step newest() const override { return newest_; }
  [[nodiscard]] std::span<const Slice> weights() const override { return weights_; }
  Dialer* leader() override { return links_ ? &(*links_)[0].dialer : nullptr; }
  [[nodiscard]] Fence leader_fence() const override { return fence_; }
  [[nodiscard]] bool CopiesGradients() const override {
    return links_ && links_->CopiesGradients();
  }
  [[nodiscard]] std::string Awaited() const override {
    return links_ ? links_->Awaited() : "the servers have yet to agree on who holds what";
  }

  // Has every server make a replica's call. Call again until it returns true, with the weights in.
  bool Call(const pb::OptimizerCall& call);
  ServerReads& reads() { return reads_; }

 private:
  // The pulling of one copy of a chunk.
  struct Pull {
    bool has_answered = false;  // `call_`, on any link.
    // Of the present link.
    std::optional<Step> step;
    bool asked = false;
    bool has_called = false;   // It has been sent `call_`.
    std::set<uint64_t> parts;  // Where those begin that have come of the awaited answer.
    RangeSet arrived;          // In those.
    std::optional<std::pair<uint64_t, uint64_t>> parts_of;  // That answer's step and call.
  };

  void Connect(const pb::Plan& plan);
  void Ask(const pb::Plan& plan, size_t copy);
  // If that copy's server may send these weights, takes note of their step.
  bool Accept(size_t copy, const pb::Weights& weights, size_t bytes);

  Environment& env_;
  Fence fence_;
  Aggregator& gradients_;
  bool asynchronous_;
  bool replicated_;
  std::optional<HolderLinks> links_;
  ServerReads reads_;
  std::vector<Pull> pulls_;  // By link.
  // By chunk.
  std::vector<Slice> landings_;  // For weights that do not come in shared memory.
  std::vector<Slice> weights_;
  Step newest_{};
  std::optional<pb::OptimizerCall> call_;  // The latest.
};

}  // namespace paceline
