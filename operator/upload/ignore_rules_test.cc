#include "operator/upload/ignore_rules.h"

#include <gtest/gtest.h>

#include <string>
#include <vector>

namespace paceline::kube {
namespace {

// e2e/test_upload.py compares whole folders with git's own choice.
TEST(IgnoreRulesTest, ADeeperFileOverrulesOnlyWithinItsFolder) {
  using Path = std::vector<std::string>;
  IgnoreRules rules;
  rules.Add("*.pt\nbuild/\n", {});
  rules.Add("!keep.pt\n", Path{"a"});
  EXPECT_FALSE(rules.Ignores(Path{"a", "b", "keep.pt"}, false));
  EXPECT_TRUE(rules.Ignores(Path{"a", "other.pt"}, false));
  EXPECT_TRUE(rules.Ignores(Path{"b", "keep.pt"}, false));
  EXPECT_TRUE(rules.Ignores(Path{"a", "build"}, true));
  EXPECT_FALSE(rules.Ignores(Path{"a", "build"}, false));
}

TEST(IgnoreRulesTest, ManyDoubleStarsTakeNoLongTime) {
  std::string pattern;
  for (int i = 0; i < 200; ++i) pattern += "**/a/";
  IgnoreRules rules;
  rules.Add(pattern + "b", {});
  std::vector<std::string> path(400, "a");
  EXPECT_FALSE(rules.Ignores(path, false));
  path.emplace_back("b");
  EXPECT_TRUE(rules.Ignores(path, false));
}

}  // namespace
}  // namespace paceline::kube
