// How gradients get into a holder: it takes in pushes, prepares the holder, and tells the leader.
//
// The mode decides which kind a holder has. SyncReducer sums all micro-batches of a step, and
// AsyncReducer takes pushes one by one as they come.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "core/runtime/node.h"

namespace paceline {

class Reducer {
 public:
  virtual ~Reducer() = default;

  // As in Node, for a push or a part.
  virtual Slice Place(LinkId link, const pb::Message& message, size_t bytes) = 0;
  virtual void OnMessage(LinkId link, const pb::Message& message, Slice payload) = 0;
  virtual void OnClosed(LinkId link) = 0;
  virtual void OnDecision(const pb::Decision& decision) = 0;

  // Sums what has arrived, as far as it can. Needs a holder that is loaded.
  virtual void Advance() = 0;
  // What the leader has yet to hear on that link, if anything.
  virtual std::optional<pb::Vote> Vote(LinkId leader) = 0;
  // When to ask for a vote again, even if nothing has happened.
  [[nodiscard]] virtual Time next_vote() const { return kNever; }

  // The links that have sent something malformed. The caller is to close them.
  std::vector<LinkId> TakeFaulty() { return std::exchange(faulty_, {}); }
  // Why the job cannot go on, or empty.
  [[nodiscard]] const std::string& failure() const { return failure_; }

 protected:
  std::vector<LinkId> faulty_;
  std::string failure_;
};

}  // namespace paceline
