// A set of positions in a flat array, as runs that ascend and do not touch.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "core/base/types.h"

namespace paceline {

class RangeSet {
 public:
  RangeSet() = default;
  explicit(false) RangeSet(Range range) { Add(range); }

  // Messages have a set as each run's begin and end in turn.
  static RangeSet FromBounds(const auto& bounds) {
    RangeSet set;
    for (decltype(bounds.size()) i = 0; i + 1 < bounds.size(); i += 2) {
      set.Add({bounds[i], std::max(bounds[i], bounds[i + 1])});
    }
    return set;
  }
  void WriteBounds(auto& bounds) const {
    bounds.Clear();
    for (const Range run : runs_) {
      bounds.Add(run.begin);
      bounds.Add(run.end);
    }
  }

  void Add(Range range) {
    if (range.empty()) return;
    const auto first = std::ranges::lower_bound(runs_, range.begin, {}, &Range::end);
    const auto last = std::ranges::upper_bound(runs_, range.end, {}, &Range::begin);
    if (first != last) {
      range = {std::min(range.begin, first->begin), std::max(range.end, (last - 1)->end)};
    }
    runs_.insert(runs_.erase(first, last), range);
  }

  RangeSet& operator|=(const RangeSet& other) {
    for (const Range run : other) Add(run);
    return *this;
  }
  friend RangeSet operator|(RangeSet set, const RangeSet& other) { return set |= other; }

  friend RangeSet operator-(const RangeSet& set, const RangeSet& other) {
    RangeSet rest;
    for (Range run : set) {
      auto cut = std::ranges::upper_bound(other.runs_, run.begin, {}, &Range::end);
      for (; cut != other.end() && cut->begin < run.end; ++cut) {
        rest.Add({run.begin, std::max(run.begin, cut->begin)});
        run.begin = std::min(cut->end, run.end);
      }
      rest.Add(run);
    }
    return rest;
  }
  friend RangeSet operator&(const RangeSet& set, const RangeSet& other) {
    return set - (set - other);
  }

  // Its lowest positions, up to that many.
  [[nodiscard]] RangeSet First(uint64_t count) const {
    RangeSet first;
    for (const Range run : runs_) {
      const uint64_t taken = std::min(count, run.size());
      first.Add({run.begin, run.begin + taken});
      count -= taken;
    }
    return first;
  }

  [[nodiscard]] bool Contains(const RangeSet& other) const { return (other - *this).empty(); }
  [[nodiscard]] bool empty() const { return runs_.empty(); }
  [[nodiscard]] uint64_t size() const {
    uint64_t size = 0;
    for (const Range run : runs_) size += run.size();
    return size;
  }
  [[nodiscard]] uint64_t bytes() const { return size() * sizeof(float); }
  [[nodiscard]] const std::vector<Range>& runs() const { return runs_; }
  [[nodiscard]] std::vector<Range>::const_iterator begin() const { return runs_.begin(); }
  [[nodiscard]] std::vector<Range>::const_iterator end() const { return runs_.end(); }
  bool operator==(const RangeSet&) const = default;

 private:
  std::vector<Range> runs_;
};

}  // namespace paceline
