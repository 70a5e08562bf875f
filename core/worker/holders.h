// The holders of one chunk map, as a worker that trains against them sees them: the job's servers,
// or the worker group of which it is a member itself.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>

#include "core/reduce/outbox.h"
#include "core/runtime/dialer.h"
#include "core/worker/trainer.h"

namespace paceline {

class Holders {
 public:
  // What a new group means for the weights that the worker's trainers have seen.
  enum class Weights : uint8_t {
    kSame,
    kReplaced,  // Nothing that the trainers are computing may count.
    kEarlier,   // Also, they have seen steps that the job will take again.
  };

  virtual ~Holders() = default;

  virtual Weights FollowPlan(const pb::Plan& plan) = 0;

  // Whether to take that message on that link. The methods of Node below need that.
  [[nodiscard]] virtual bool Admits(LinkId link, const pb::Message& message) const = 0;
  virtual Slice Place(LinkId link, const pb::Message& message, size_t bytes) = 0;
  virtual void OnMessage(LinkId link, const pb::Message& message, Slice payload) = 0;
  // Returns whether that was its link to a holder.
  virtual bool OnClosed(LinkId link) = 0;

  // Dials the holders and sends them what is in `outbox`. Returns when to call again.
  virtual Time Advance(const pb::Plan& plan, Outbox& outbox) = 0;
  // Sees to the lookup of rows that the trainer may be waiting for.
  virtual void ServeRows(Trainer& trainer) = 0;

  // The step of the weights that this worker has from all of them, unless it is between two.
  [[nodiscard]] virtual std::optional<Step> step() const = 0;
  // The latest step that is known to be committed.
  [[nodiscard]] virtual Step newest() const = 0;
  // Without step(): if the weights of newest() are on their way into weights(), those that are not
  // there yet. The holders then have no more use for any earlier gradient.
  [[nodiscard]] virtual std::optional<RangeSet> Pending() const = 0;
  // By chunk. Needs step() or Pending().
  [[nodiscard]] virtual std::span<const Slice> weights() const = 0;

  // The link to their step leader, or null while there is none, and the fence of messages to it.
  virtual Dialer* leader() = 0;
  [[nodiscard]] virtual Fence leader_fence() const = 0;
  [[nodiscard]] virtual bool CopiesGradients() const = 0;
  // What keeps this worker from taking part in steps, or empty.
  [[nodiscard]] virtual std::string Awaited() const = 0;
};

}  // namespace paceline
