// Serves a checkpoint to the holders that load it, and reads each byte once however many want it.
//
// An extent is kept until all its readers have had it. Readers go through the arrays in the same
// order, so holding the fast ones back bounds what is kept. Once that has held them for too long
// the slow ones are no longer waited for, and what they have missed is read again.
#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "core/checkpoint/checkpoint.h"
#include "core/runtime/background.h"

namespace paceline {

class Relay {
 public:
  // Who wants what.
  class Audience {
   public:
    virtual ~Audience() = default;
    // How many holders will ask for it.
    virtual size_t CountReaders(const pb::Extent& extent) = 0;
    // `data` is all of the extent, and may be shared with others.
    virtual void Deliver(LinkId link, const pb::Extent& extent, const Slice& data) = 0;
  };

  // How far a reader may get ahead of another.
  static constexpr uint64_t kLeadBytes = 32 << 20;

  // It holds readers back for at most `patience` at a time.
  Relay(Environment& env, Checkpoint checkpoint, Audience& audience, Duration patience);

  [[nodiscard]] const Checkpoint& checkpoint() const { return checkpoint_; }

  // Ignores a request for what the checkpoint lacks.
  void OnFetch(LinkId link, const pb::Extent& extent);
  // Returns whether it has read anything. After an error the requests stay, for the next call.
  absl::StatusOr<bool> Advance();

 private:
  struct Key {
    uint32_t array = 0;
    uint64_t begin = 0;
    uint64_t end = 0;
    auto operator<=>(const Key&) const = default;
  };
  struct Kept {
    Slice data;
    size_t readers = 0;  // Those that have yet to ask.
  };
  using Requests = std::vector<std::pair<LinkId, pb::Extent>>;

  static Key KeyOf(const pb::Extent& extent) {
    return {extent.array(), extent.begin(), extent.end()};
  }
  void OnRead(const std::vector<Slice>& data);
  void ReadMore();

  Environment& env_;
  Checkpoint checkpoint_;
  Audience& audience_;
  Duration patience_;

  std::map<Key, Requests> awaited_;
  std::map<Key, Kept> kept_;
  Time last_delivery_{};
  bool waits_for_the_slow_ = true;
  std::vector<pb::Extent> batch_;  // What `reading_` reads.
  Background<absl::StatusOr<std::vector<Slice>>> reading_;
};

}  // namespace paceline
