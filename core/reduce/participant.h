// One holder's part in the steps: the path that a server and a group's member have in common.
//
// It loads the holder, passes pushes to its reducer, sends the reducer's votes to the step leader,
// and runs that leader if it is here. Ending it closes the links of all who have dialled it.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "core/checkpoint/loader.h"
#include "core/commit/holder.h"
#include "core/commit/leader.h"
#include "core/reduce/reducer.h"
#include "core/runtime/dialer.h"

namespace paceline {

class Participant {
 public:
  // `leader` is null unless this holder leads. It then dials itself, like any other voter.
  Participant(Environment& env, Fence fence, Holder& holder, std::unique_ptr<Reducer> reducer,
              std::unique_ptr<Leader> leader);
  Participant(const Participant&) = delete;
  Participant& operator=(const Participant&) = delete;
  ~Participant();

  // `source` has that snapshot, and is serving so many `loaders` at once.
  void LoadFrom(Dialer& source, const pb::Snapshot& snapshot, size_t loaders);

  // As in Node, for every message of a process that has dialled this one, and for what is fetched.
  Slice Place(LinkId link, const pb::Message& message, size_t bytes);
  void OnMessage(LinkId link, const pb::Message& message, Slice payload);
  void OnClosed(LinkId link);
  void OnDecision(const pb::Decision& decision) { reducer_->OnDecision(decision); }
  void OnGroup(const pb::WorkerGroup& group);

  // `to_leader` is null while the leader may not be dialled. Returns when to call again.
  Time Advance(const pb::Plan& plan, Dialer* to_leader);
  // The links that have sent something malformed. The caller is to close them.
  std::vector<LinkId> TakeFaulty() { return reducer_->TakeFaulty(); }

  void FillReport(pb::Report& report) const;
  void Describe(pb::Vitals& vitals) const;

 private:
  [[nodiscard]] bool leads() const { return leader_ && holder_.loaded(); }

  Environment& env_;
  Fence fence_;
  Holder& holder_;
  std::unique_ptr<Reducer> reducer_;
  std::unique_ptr<Leader> leader_;
  std::set<LinkId> callers_;

  Dialer* source_ = nullptr;
  std::optional<Loader> loader_;
};

}  // namespace paceline
