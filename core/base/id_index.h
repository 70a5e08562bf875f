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
  // Writes each id's number to `numbers`.
  void AddAll(std::span<const uint64_t> ids, uint32_t* numbers) {
    for (size_t done = 0; done < ids.size(); done += kIdsAtOnce) {
      const std::span some = ids.subspan(done, std::min(kIdsAtOnce, ids.size() - done));
      if (kPlacesAnId * (ids_.size() + some.size()) > places_.size()) Grow(some.size());
      Place(some, numbers + done);
    }
  }

  void Clear() {
    if (ids_.empty()) return;
    // After one large use, small ones should not pay for its room.
    const size_t enough = std::bit_ceil(2 * kPlacesAnId * std::max(ids_.size(), kIdsAtOnce));
    places_.assign(std::min(places_.size(), enough), kFree);
    ids_.clear();
  }

  [[nodiscard]] std::span<const uint64_t> ids() const { return ids_; }
  [[nodiscard]] size_t size() const { return ids_.size(); }

 private:
  static constexpr size_t kIdsAtOnce = 256;
  static constexpr size_t kPlacesAnId = 4;  // At least.
  static constexpr uint32_t kFree = ~uint32_t{0};

  static size_t FirstPlace(uint64_t id, size_t mask) {
    constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
    return ((id ^ (id >> 32)) * kGoldenRatio) >> std::countl_zero(mask);
  }

  // No processor can predict whether an id is new, so this does not branch on it. Each id is first
  // written where it would go if it were, and a free place stands for that entry.
  void Place(std::span<const uint64_t> ids, uint32_t* numbers) {
    auto size = static_cast<uint32_t>(ids_.size());
    ids_.resize(size + ids.size());
    const size_t mask = places_.size() - 1;
    for (const uint64_t id : ids) __builtin_prefetch(&places_[FirstPlace(id, mask)]);
    for (const uint64_t id : ids) {
      ids_[size] = id;
      size_t at = FirstPlace(id, mask);
      while (ids_[std::min(places_[at], size)] != id) at = (at + 1) & mask;
      const uint32_t number = std::min(places_[at], size);
      *numbers++ = places_[at] = number;
      size += number == size ? 1 : 0;
    }
    ids_.resize(size);
  }

  [[gnu::noinline]] void Grow(size_t more) {
    places_.assign(std::bit_ceil(kPlacesAnId * (ids_.size() + more)), kFree);
    const size_t mask = places_.size() - 1;
    for (uint32_t number = 0; number < ids_.size(); ++number) {
      size_t at = FirstPlace(ids_[number], mask);
      while (places_[at] != kFree) at = (at + 1) & mask;
      places_[at] = number;
    }
  }

  std::vector<uint32_t> places_;  // A power of two of them: each a number, or kFree.
  std::vector<uint64_t> ids_;
};

}  // namespace paceline
