// Tells the members of a grid that sum no chunk what the step's pushes have said: each
// micro-batch's outcome, the rows and the carried state. They get it as one push with no floats.
#pragma once

#include <map>
#include <utility>
#include <vector>

#include "core/reduce/outbox.h"
#include "core/state/shard.h"

namespace paceline {

class Briefer {
 public:
  // Keeps the reference.
  Briefer(Environment& env, Fence fence, const pb::Plan& plan, Shard& shard)
      : fence_(fence), shard_(shard), outbox_(env, plan, Stripes()) {}

  void Add(LinkId link) {
    routes_.try_emplace(
        link, Outbox::Route{.rows = shard_.share().tables, .carried = shard_.share().may_lead});
  }
  void OnClosed(LinkId link) { routes_.erase(link); }

  // Call on every turn. `is_complete` says that the shard's accumulator has all of that step.
  void Advance(Step open_step, bool is_complete) {
    outbox_.DropThrough(Step{open_step - 1});
    if (is_complete && !shard_.busy() && std::exchange(summarized_, open_step) != open_step) {
      std::vector<RowList> rows;
      Gradient summary = shard_.accumulator().Summarize(rows);
      outbox_.Add(std::move(summary), rows, {});
    }
    for (auto& [link, route] : routes_) outbox_.Deliver(link, fence_, route);
  }

 private:
  Fence fence_;
  Shard& shard_;
  Outbox outbox_;
  std::map<LinkId, Outbox::Route> routes_;
  Step summarized_{};
};

}  // namespace paceline
