#include "core/membership/copies.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <set>
#include <string>
#include <vector>

namespace paceline {
namespace {

TEST(PlaceCopies, PutsAChunksCopiesOnAsManyNodesAsThereAre) {
  std::mt19937 random(1);  // NOLINT(cert-msc32-c, cert-msc51-cpp)
  for (int trial = 0; trial < 500; ++trial) {
    std::vector<std::string> nodes(1 + random() % 12);
    const size_t machines = 1 + random() % 5;
    for (std::string& node : nodes) node = std::to_string(random() % machines);
    const size_t copies = 1 + random() % 4;
    const CopyPlacement placement = PlaceCopies(nodes, copies);
    for (uint32_t chunk = 0; chunk < nodes.size(); ++chunk) {
      const std::vector<uint32_t>& holders = placement.holders[chunk];
      std::set<std::string> apart;
      for (const uint32_t holder : holders) apart.insert(nodes[holder]);
      EXPECT_EQ(holders.front(), chunk);
      EXPECT_EQ(std::set(holders.begin(), holders.end()).size(), std::min(copies, nodes.size()));
      EXPECT_EQ(apart.size(), std::min(copies, std::set(nodes.begin(), nodes.end()).size()));
    }
  }
}

TEST(PlaceCopies, LoadsEqualNodesEqually) {
  const std::vector<std::string> nodes = {"a", "a", "a", "b", "b", "b", "c", "c", "c"};
  std::vector<int> load(nodes.size());
  for (const std::vector<uint32_t>& holders : PlaceCopies(nodes, 2).holders) {
    for (const uint32_t holder : holders) ++load[holder];
  }
  EXPECT_EQ(load, std::vector<int>(nodes.size(), 2));
}

}  // namespace
}  // namespace paceline
