#include "core/base/printable.h"

#include <gtest/gtest.h>

namespace paceline {
namespace {

TEST(PrintableTest, ControlsAreWrittenOutAndOtherTextStays) {
  EXPECT_EQ(Printable("é\x1b[0m\xc2\x9b\n"), R"(é\x1b[0m\xc2\x9b\x0a)");
  EXPECT_EQ(Printable("a\x9b"), "a\uFFFD");
  EXPECT_EQ(PrintableLines("a\n\tb\r"), "a\n\tb\\x0d");
}

TEST(PrintableTest, JsonKeepsItsMeaning) {
  EXPECT_EQ(PrintableJson("{\n \"é\x7f\xc2\x9b\xe2\x80\xa8\": 1}"),
            "{\n \"é\\u007f\\u009b\\u2028\": 1}");
}

}  // namespace
}  // namespace paceline
