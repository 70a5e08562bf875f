// A worker's links to the holders of one chunk map. It keeps them open, and sends each holder its
// part of every gradient.
#pragma once

#include <cstddef>
#include <deque>
#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "core/membership/chunk_map.h"
#include "core/reduce/outbox.h"
#include "core/runtime/dialer.h"

namespace paceline {

// The route to that holder's own sum.
inline Outbox::Route RouteTo(const HolderSpec& holder) {
  return {.dense = holder.summed, .rows = holder.share.tables, .carried = holder.share.may_lead};
}

class HolderLinks {
 public:
  struct Link {
    Link(Environment& env, const HolderSpec& spec, bool to_self, pb::Transport transport);

    HolderSpec holder;
    Dialer dialer;
    std::optional<Outbox::Route> route;  // For the worker's gradients.
    Time heard;                          // When the holder was last known to answer.
  };

  // If the worker is one of the holders, `self` says which, and `env` must let it dial itself.
  HolderLinks(Environment& env, Fence fence, const ChunkMap& map, pb::Transport transport,
              std::optional<size_t> self = std::nullopt);

  [[nodiscard]] size_t size() const { return links_.size(); }
  Link& operator[](size_t i) { return links_[i]; }
  const Link& operator[](size_t i) const { return links_[i]; }
  [[nodiscard]] std::optional<size_t> Find(LinkId link) const;
  // Stamps the messages to that holder.
  [[nodiscard]] Fence FenceOf(size_t i) const { return fence_.To(links_[i].holder.chunk); }
  void OnClosed(size_t i);

  // Dials and pushes. Before its pushes, `speak(i, is_new_link)` may send each holder something
  // else. Returns when to call again.
  Time Advance(Outbox& outbox, absl::FunctionRef<void(size_t, bool)> speak);

  // Names the first holder that has not answered on its present link, or is empty.
  [[nodiscard]] std::string Awaited() const;
  // Whether any link copies payloads, so that it pays to send fewer bytes or to send them early.
  [[nodiscard]] bool CopiesGradients() const;

 private:
  Environment& env_;
  Fence fence_;
  std::deque<Link> links_;
  size_t first_;  // To be sent to, so that a group's members do not all begin with the same one.
};

}  // namespace paceline
