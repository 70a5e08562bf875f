#include "core/spec/s3_url.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace paceline {
namespace {

TEST(S3UrlTest, TheKeyIsKeptAsItIsWithoutItsLastSlashes) {
  EXPECT_EQ(ParseS3Url("s3://a.b-c/x y/%2F+é//").value().key, "x y/%2F+é");
  EXPECT_EQ(ParseS3Url("s3://abc/").value().ToString(), "s3://abc");
}

TEST(S3UrlTest, WhatIsNoSuchUrlIsRefusedAndNotRepeated) {
  for (const char* text : {"", "s3://", "s3:///secret", "s3://ab/secret", "s3://Secret/x",
                           "https://host/secret", "s3://id:secret@abc/x", "s3://abc/x?secret=1",
                           "s3://abc//secret", "s3://abc/../secret", "s3://abc/secret\n"}) {
    const absl::Status status = ParseS3Url(text).status();
    EXPECT_FALSE(status.ok()) << text;
    EXPECT_THAT(status.ToString(), testing::Not(testing::HasSubstr("ecret"))) << text;
  }
}

}  // namespace
}  // namespace paceline
