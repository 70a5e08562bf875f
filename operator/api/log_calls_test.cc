#include "operator/api/log_calls.h"

#include <gtest/gtest.h>

namespace paceline::kube {
namespace {

TEST(LinesAfterTest, GivesEachWholeLineOnceThoughTheLogIsReadFromAWholeSecond) {
  const std::string first = "2026-01-01T00:00:01.1Z one\n2026-01-01T00:00:01.25Z  two words\n";
  absl::Time time = absl::UnixEpoch();
  EXPECT_EQ(LinesAfter(first + "2026-01-01T00:00:01.3Z thr", time), "one\n two words\n");
  EXPECT_EQ(LinesAfter(first + "2026-01-01T00:00:01.3Z three\n2026-01-01T00:00:02Z \n", time),
            "three\n\n");
  EXPECT_EQ(LinesAfter(first + "unable to retrieve container logs\n\n", time), "");
  EXPECT_EQ(Timestamp(time), "2026-01-01T00:00:02Z");
}

}  // namespace
}  // namespace paceline::kube
