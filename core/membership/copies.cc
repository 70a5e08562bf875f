#include "core/membership/copies.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <string_view>
#include <utility>

namespace paceline {

CopyPlacement PlaceCopies(std::span<const std::string> nodes, uint32_t copies) {
  const size_t count = nodes.size();
  std::map<std::string_view, uint32_t> seen;
  std::vector<std::pair<uint32_t, std::string_view>> turns;
  for (const std::string& node : nodes) turns.emplace_back(seen[node]++, node);

  CopyPlacement placement{std::vector<uint32_t>(count), std::vector<std::vector<uint32_t>>(count)};
  std::iota(placement.ring.begin(), placement.ring.end(), 0);
  std::ranges::sort(placement.ring, {}, [&](uint32_t process) { return turns[process]; });

  for (size_t start = 0; start < count; ++start) {
    std::vector<uint32_t>& holders = placement.holders[placement.ring[start]];
    std::set<std::string_view> used;
    for (size_t i = start; holders.size() < std::min<size_t>(copies, count); ++i) {
      const uint32_t process = placement.ring[i % count];
      const bool is_apart = used.size() == seen.size() || used.insert(nodes[process]).second;
      if (is_apart && std::ranges::count(holders, process) == 0) holders.push_back(process);
    }
  }
  return placement;
}

}  // namespace paceline
