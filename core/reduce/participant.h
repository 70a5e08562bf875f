// One holder's part in the steps: the path that a server and a group's member have in common.
//
// It loads the holder, passes pushes to its reducer, sends the reducer's votes to the step leader,
// runs that leader if it is here, and trades state with other holders. Ending it closes the links
// of all who have dialled it.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "core/checkpoint/loader.h"
#include "core/commit/holder.h"
#include "core/commit/leader.h"
#include "core/reduce/donor.h"
#include "core/reduce/fetcher.h"
#include "core/reduce/reducer.h"
#include "core/runtime/dialer.h"

namespace paceline {

class Participant {
 public:
  // `leader` is null unless this holder leads. It then dials itself, like any other voter.
  Participant(Environment& env, Fence fence, uint32_t rank, Holder& holder, Fetcher& fetcher,
              std::unique_ptr<Reducer> reducer, std::unique_ptr<Leader> leader);
  Participant(const Participant&) = delete;
  Participant& operator=(const Participant&) = delete;
  ~Participant();

  // `source` has that snapshot, and is serving so many `loaders` at once. For `parts` see Loader.
  void LoadFrom(Dialer& source, const pb::Snapshot& snapshot, size_t loaders,
                const StoredParts& parts = {});
  // The same for another holder, which is asked for its snapshot. Call Greeting() for each new
  // link.
  void LoadFromDonor(Dialer& donor, size_t loaders);
  [[nodiscard]] pb::Message Greeting(const Dialer& to) const;
  // Takes what a holder that this one has dialled has sent it, apart from means and extents.
  void OnAnswer(Dialer& from, const pb::Message& message);

  // As in Node, for every message of a process that has dialled this one, and for what is fetched
  // or lent.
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
  void Load(const pb::Plan& plan);
  [[nodiscard]] bool leads() const { return leader_ && holder_.loaded(); }
  [[nodiscard]] bool AwaitsSnapshotOf(const Dialer& donor) const {
    return source_ == &donor && !loader_ && !holder_.loaded();
  }

  Environment& env_;
  Fence fence_;
  uint32_t rank_;
  Holder& holder_;
  Fetcher& fetcher_;
  Donor donor_;
  std::unique_ptr<Reducer> reducer_;
  std::unique_ptr<Leader> leader_;
  std::set<LinkId> callers_;

  Dialer* source_ = nullptr;
  size_t loaders_ = 1;
  bool has_donor_ = false;
  bool rows_may_lag_ = false;
  std::optional<Loader> loader_;
};

}  // namespace paceline
