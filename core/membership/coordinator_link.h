// A server's or worker's side of its link to the coordinator.
//
// The last plan outlives the link: a member goes on working while the coordinator is away.
#pragma once

#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "core/runtime/dialer.h"
#include "core/runtime/identity.h"
#include "core/runtime/node.h"
#include "core/telemetry/trace_sender.h"

namespace paceline {

class CoordinatorLink {
 public:
  CoordinatorLink(Environment& env, Identity identity, const pb::Endpoints& coordinator);

  // Takes plans, probes, dismissals and receipts for traces, and returns false for anything else.
  bool OnMessage(LinkId link, const pb::Message& message);
  // Returns whether that was the link to the coordinator.
  bool OnClosed(LinkId link);

  // Sends the report if it is news or a heartbeat is due, and returns when to call again.
  // `report` describes the member's work in `generation`. Its step and its vitals are not news.
  Time Report(pb::Report report, Generation generation, Step step,
              absl::FunctionRef<void(pb::Vitals&)> vitals);
  // Sends what it has traced of steps that are still open, before an exit.
  void SendLastTraces();
  // The steps after this one are going to be taken again.
  void GoBackTo(Step step);

  [[nodiscard]] const Identity& identity() const { return identity_; }
  // Null until the first plan has come.
  [[nodiscard]] const pb::Plan* plan() const { return plan_ ? &*plan_ : nullptr; }
  [[nodiscard]] Fence fence() const { return fence_; }
  [[nodiscard]] const std::optional<pb::Dismissal>& dismissal() const { return dismissal_; }
  Dialer& dialer() { return dialer_; }
  [[nodiscard]] const Dialer& dialer() const { return dialer_; }

  [[nodiscard]] const Timeouts& timeouts() const { return timeouts_; }
  // For a member that has been asked to exit while the job needs its state. The coordinator
  // dismisses it once a checkpoint has that, so this only matters while the coordinator is away.
  // Returns the status to exit with, or else lowers `next` to when to ask again. `unsaved` says
  // that it knows of steps after the last checkpoint.
  std::optional<ExitStatus> MayLeave(bool unsaved, Time& next);

  // Says so if the coordinator is away, and is otherwise empty.
  [[nodiscard]] std::string Awaited() const;

 private:
  void SendTraces(Step end);

  Environment& env_;
  Identity identity_;
  Dialer dialer_;
  TraceSender traces_;
  std::optional<pb::Plan> plan_;
  Timeouts timeouts_;
  Time lost_at_{};  // When the coordinator's link last closed.
  Fence fence_;
  std::optional<pb::Dismissal> dismissal_;
  std::string report_;  // Only kept for its memory, since a report is made at every turn.
  std::string last_report_;
  Fence last_fence_;
  uint64_t reports_ = 0;
  uint64_t probe_ = 0;  // The last on the present link.
  Time next_heartbeat_{};
};

}  // namespace paceline
