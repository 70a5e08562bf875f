// Numbers distinct 64-bit ids from 0, in the order in which they come. It is filled and emptied for
// every micro-batch, and keeps its memory. libpaceline has this too. It depends on nothing.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <span>
#include <vector>

namespace paceline {

class IdIndex {
 public:
  // Returns the id's number, which is the old size() if it is new.
  uint32_t Add(uint64_t id) {
    if (4 * ids_.size() >= places_.size()) [[unlikely]]
      Grow();
    uint32_t& place = PlaceOf(id);
    if (place == 0) {
      ids_.push_back(id);
      place = static_cast<uint32_t>(ids_.size());
    }
    return place - 1;
  }

  void Clear() {
    if (ids_.empty()) return;
    // After one large use, small ones should not pay for its room.
    places_.assign(std::min(places_.size(), std::bit_ceil(8 * ids_.size())), 0);
    ids_.clear();
  }

  [[nodiscard]] std::span<const uint64_t> ids() const { return ids_; }
  [[nodiscard]] size_t size() const { return ids_.size(); }

 private:
  uint32_t& PlaceOf(uint64_t id) {
    constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
    const size_t mask = places_.size() - 1;
    size_t at = ((id ^ (id >> 32)) * kGoldenRatio) >> std::countl_zero(mask);
    while (places_[at] != 0 && ids_[places_[at] - 1] != id) at = (at + 1) & mask;
    return places_[at];
  }

  [[gnu::noinline]] void Grow() {
    places_.assign(std::max<size_t>(2 * places_.size(), 64), 0);
    for (uint32_t i = 0; i < ids_.size(); ++i) PlaceOf(ids_[i]) = i + 1;
  }

  std::vector<uint32_t> places_;  // A power of two of them: each a number plus 1, or 0.
  std::vector<uint64_t> ids_;
};

}  // namespace paceline
