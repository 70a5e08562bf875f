#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <random>
#include <string>
#include <vector>

#include "trainer/builtin/dataset.h"
#include "trainer/builtin/idx.h"
#include "trainer/builtin/test_support.h"

namespace paceline {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

// A header for `shape`, then `count` values that count up from 0.
Bytes Idx(const std::vector<uint32_t>& shape, size_t count) {
  Bytes bytes = {0, 0, 8, static_cast<uint8_t>(shape.size())};
  for (const uint32_t dimension : shape) {
    for (const int shift : {24, 16, 8, 0}) bytes.push_back(dimension >> shift);
  }
  for (size_t i = 0; i < count; ++i) bytes.push_back(i);
  return bytes;
}

Bytes Join(Bytes first, const Bytes& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

std::string Error(const Bytes& file, uint8_t rank = 3) {
  return std::string(ParseIdx(file, rank).status().message());
}

TEST(Idx, ReadsPlainGzippedAndConcatenatedFilesAlike) {
  const Bytes plain = Idx({2, 1, 3}, 6);
  const Bytes members =
      Join(Gzip({plain.begin(), plain.begin() + 7}), Gzip({plain.begin() + 7, plain.end()}));
  for (const Bytes& file : {plain, Gzip(plain), members}) {
    const auto array = ParseIdx(file, 3);
    ASSERT_TRUE(array.ok()) << array.status();
    EXPECT_THAT(array->shape, ElementsAre(2, 1, 3));
    EXPECT_EQ(Bytes(array->values().begin(), array->values().end()), Bytes({0, 1, 2, 3, 4, 5}));
  }
}

TEST(Idx, CallsEveryPrefixTruncated) {
  const Bytes plain = Idx({3, 4, 5}, 60);
  for (const Bytes& file : {plain, Gzip(plain)}) {
    for (auto end = file.begin(); end != file.end(); ++end) {
      EXPECT_THAT(Error({file.begin(), end}), HasSubstr("truncated")) << end - file.begin();
    }
  }
  EXPECT_THAT(Error(Gzip(Idx({3, 4, 5}, 59))), HasSubstr("needs 60 bytes, but it has 59"));
}

TEST(Idx, RefusesAnotherRankOrElementType) {
  EXPECT_THAT(Error(Idx({20}, 20)), HasSubstr("wrong magic number 0x00000801"));
  Bytes floats = Idx({1}, 4);
  floats[2] = 0x0d;
  EXPECT_THAT(Error(floats, 1), HasSubstr("wrong magic number 0x00000d01"));
}

TEST(Idx, RefusesTrailingBytes) {
  EXPECT_THAT(Error(Idx({1, 2, 2}, 5)), HasSubstr("trailing bytes"));
  EXPECT_THAT(Error(Gzip(Idx({1, 2, 2}, 100000))), HasSubstr("trailing bytes"));
  EXPECT_THAT(Error(Join(Gzip(Idx({1, 2, 2}, 4)), {0})), HasSubstr("trailing bytes"));
}

TEST(Idx, RefusesAWrongChecksum) {
  Bytes file = Gzip(Idx({1, 2, 2}, 4));
  file[file.size() - 8] ^= 1;
  EXPECT_THAT(Error(file), HasSubstr("wrong CRC"));
}

TEST(Idx, RefusesImplausibleShapes) {
  EXPECT_THAT(Error(Idx({0, 28, 28}, 0)), HasSubstr("empty"));
  EXPECT_THAT(Error(Idx({1U << 31, 1U << 31, 4}, 0)), HasSubstr("over the limit"));
  EXPECT_THAT(Error(Idx({1024, 1024, 1024}, 9)), HasSubstr("but it has 9"));
  EXPECT_THAT(Error(Gzip(Idx({1024, 1024, 1024}, 9))), HasSubstr("more than 100 to 1"));
}

TEST(Idx, NeverReturnsOtherValuesFromADamagedGzipFile) {
  const Bytes plain = Idx({3, 10, 10}, 300);
  const Bytes whole = Gzip(plain);
  std::mt19937 random(1);
  for (int trial = 0; trial < 2000; ++trial) {
    Bytes file = whole;
    file[random() % file.size()] ^= 1 + random() % 255;
    const auto array = ParseIdx(file, 3);
    if (!array.ok()) continue;  // Only a harmless change, as of the time stamp, may pass.
    ASSERT_EQ(Bytes(array->values().begin(), array->values().end()),
              Bytes(plain.begin() + 16, plain.end()));
  }
}

class ImageDatasetTest : public testing::Test {
 protected:
  ImageDatasetTest() {
    std::filesystem::create_directories(directory_);
    Write("train-images-idx3-ubyte.gz", Gzip(Idx({5, 2, 3}, 30)));
    Write("train-labels-idx1-ubyte", Idx({5}, 5));
    Write("t10k-images-idx3-ubyte", Idx({2, 2, 3}, 12));
    Write("t10k-labels-idx1-ubyte.gz", Gzip(Idx({2}, 2)));
  }
  ~ImageDatasetTest() override { std::filesystem::remove_all(directory_); }

  void Write(const std::string& name, const Bytes& bytes) const {
    std::ofstream(directory_ / name) << std::string(bytes.begin(), bytes.end());
  }
  std::string Error() const { return std::string(ReadImageDataset(directory_).status().message()); }

  const std::filesystem::path directory_ =
      testing::TempDir() + "paceline-idx-" + std::to_string(getpid());
};

TEST_F(ImageDatasetTest, ReadsTheFourFiles) {
  const auto data = ReadImageDataset(directory_);
  ASSERT_TRUE(data.ok()) << data.status();
  EXPECT_EQ(data->train.size(), 5);
  EXPECT_EQ(data->test.size(), 2);
  EXPECT_EQ(data->classes, 5);
  EXPECT_EQ(data->train.image(4)[1], 25);
  EXPECT_EQ(data->train.label(3), 3);
}

TEST_F(ImageDatasetTest, NamesAMissingFileOrADirectoryInItsPlace) {
  std::filesystem::remove(directory_ / "t10k-images-idx3-ubyte");
  EXPECT_THAT(Error(), HasSubstr("t10k-images-idx3-ubyte: missing"));
  std::filesystem::create_directory(directory_ / "t10k-images-idx3-ubyte");
  EXPECT_THAT(Error(), HasSubstr("t10k-images-idx3-ubyte: not a regular file"));
}

TEST_F(ImageDatasetTest, NamesATruncatedFile) {
  Write("train-labels-idx1-ubyte", Idx({5}, 4));
  EXPECT_THAT(Error(), HasSubstr("train-labels-idx1-ubyte: truncated"));
}

TEST_F(ImageDatasetTest, RefusesAnOversizedFileUnread) {
  std::filesystem::resize_file(directory_ / "train-labels-idx1-ubyte", kMaxDataBytes + 1);
  EXPECT_THAT(Error(), HasSubstr("train-labels-idx1-ubyte: 2147483649 bytes is over the limit"));
}

TEST_F(ImageDatasetTest, NamesBothFilesOfUnequalCounts) {
  Write("train-labels-idx1-ubyte", Idx({4}, 4));
  EXPECT_THAT(Error(), AllOf(HasSubstr("train-labels-idx1-ubyte: has 4 labels"),
                             HasSubstr("train-images-idx3-ubyte.gz has 5 images")));
}

TEST_F(ImageDatasetTest, NamesBothFilesOfUnequalImageSizes) {
  Write("t10k-images-idx3-ubyte", Idx({2, 3, 2}, 12));
  EXPECT_THAT(Error(), AllOf(HasSubstr("t10k-images-idx3-ubyte: has images of 3x2"),
                             HasSubstr("train-images-idx3-ubyte.gz has images of 2x3")));
}

}  // namespace
}  // namespace paceline
