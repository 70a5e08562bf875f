// A member's part in a grid: it sums its row's gradients for some chunks, and sends each holder
// of those its part. See core/membership/grid.h.
//
// It expects of each member of the row the micro-batches that this had in the last step, since
// equal trainers are always dealt the same. It stops expecting them once that member says that it
// is through, or is late. A wrong guess only means more pushes, or a short wait.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

#include "core/reduce/aggregator.h"
#include "core/reduce/inbox.h"
#include "core/reduce/outbox.h"

namespace paceline {

class RowRelay {
 public:
  RowRelay(Environment& env, const pb::Plan& plan, const Stripes& chunks);

  // As in Node, for a push or a part. Receive() returns false if the sender has sent something
  // malformed.
  Slice Place(LinkId link, const pb::Message& message, size_t bytes) {
    return inbox_.Place(link, message, bytes);
  }
  bool Receive(LinkId link, const pb::Message& message, Slice payload);
  void OnClosed(LinkId link) { inbox_.OnClosed(link); }

  // Call before anything is received. Returns when to call again.
  Time Advance(Step open_step);
  Outbox& outbox() { return outbox_; }

 private:
  using Shares = std::map<LinkId, std::vector<Range>>;  // Of micro-batches.

  void Open(Step step);
  void Take(LinkId link, Gradient gradient);
  void StopExpecting(Range micro_batches);

  uint32_t most_micro_batches_;
  Inbox inbox_;
  Outbox outbox_;
  Aggregator aggregator_;

  Step step_{};
  Shares last_shares_;
  Shares shares_;
  Aggregator::Expected expected_;
};

}  // namespace paceline
