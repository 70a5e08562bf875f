#pragma once

#include <algorithm>
#include <iterator>
#include <vector>

namespace paceline {

// Of two middle values the lower, so that of two trainers the slow one is the odd one. Zero of
// none.
template <typename Value>
Value LowerMedian(std::vector<Value> values) {
  if (values.empty()) return {};
  const auto middle = values.begin() + (std::ssize(values) - 1) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

}  // namespace paceline
