#include "core/state/buffers.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <cstring>
#include <limits>
#include <vector>

#include "core/base/random.h"

namespace paceline {
namespace {

using ::testing::ElementsAre;
using Info = pb::TensorInfo;

// Micro-batch i has weight 2i + 1. The buffer is merged in two parts, `cut` floats and the rest.
template <typename Number>
std::vector<Number> Merged(Info::Dtype dtype, const std::vector<std::vector<Number>>& values,
                           size_t cut = 0, Info::Merge merge = {}) {
  const size_t bytes = values[0].size() * sizeof(Number);
  std::vector<float> out(bytes / sizeof(float));
  std::vector<std::vector<float>> inputs(values.size(), out);
  std::vector<kernels::Term> terms;
  for (uint32_t i = 0; i < values.size(); ++i) {
    std::memcpy(inputs[i].data(), values[i].data(), bytes);
    terms.push_back({i, static_cast<float>(2 * i + 1), inputs[i].data()});
  }
  MergeBuffer({.dtype = dtype, .merge = merge}, terms, std::span(out).first(cut));
  for (kernels::Term& term : terms) term.gradient += cut;
  MergeBuffer({.dtype = dtype, .merge = merge}, terms, std::span(out).subspan(cut));
  std::vector<Number> merged(values[0].size());
  std::memcpy(merged.data(), out.data(), bytes);
  return merged;
}

TEST(MergeBufferTest, FloatsOfEachTypeAreAveragedByWeight) {
  EXPECT_THAT(Merged<float>(Info::DTYPE_F32, {{1, -8}, {5, 0}}), ElementsAre(4, -2));
  EXPECT_THAT(Merged<double>(Info::DTYPE_F64, {{1}, {1 + 0x1p-48}}), ElementsAre(1 + 0x3p-50));
  // The first pair of numbers again.
  EXPECT_THAT(Merged<uint16_t>(Info::DTYPE_F16, {{0x3c00, 0xc800}, {0x4500, 0}}),
              ElementsAre(0x4400, 0xc000));
  EXPECT_THAT(Merged<uint16_t>(Info::DTYPE_BF16, {{0x3f80, 0xc100}, {0x40a0, 0}}),
              ElementsAre(0x4080, 0xc000));
}

TEST(MergeBufferTest, TheEndsOfARangeAreTheLeastAndTheGreatest) {
  const std::vector<std::vector<float>> ends = {{1, -8}, {5, 0}, {-2, -3}};
  EXPECT_THAT(Merged(Info::DTYPE_F32, ends, 0, Info::MERGE_MIN), ElementsAre(-2, -8));
  EXPECT_THAT(Merged(Info::DTYPE_F32, ends, 0, Info::MERGE_MAX), ElementsAre(5, 0));
}

TEST(MergeBufferTest, HalfPrecisionRoundsToTheNearestAndTiesToEven) {
  for (const Info::Dtype dtype : {Info::DTYPE_F16, Info::DTYPE_BF16}) {
    EXPECT_THAT(Merged<uint16_t>(
                    dtype, {{0x3c00, 0x3c01, 0x3c00, 0x3c01}, {0x3c01, 0x3c00, 0x3c02, 0x3c03}}),
                ElementsAre(0x3c01, 0x3c00, 0x3c02, 0x3c02));
  }
}

TEST(MergeBufferTest, OtherTypesTakeTheFirstMicroBatchs) {
  EXPECT_THAT(Merged<int64_t>(Info::DTYPE_I64, {{7, -1}, {9, 3}}), ElementsAre(7, -1));
  EXPECT_THAT(Merged<uint8_t>(Info::DTYPE_BOOL, {{1, 0, 0, 1}, {0, 1, 0, 1}}),
              ElementsAre(1, 0, 0, 1));
}

TEST(MergeBufferTest, AnElementThatAllAgreeOnKeepsItsBits) {
  // A signalling NaN, a negative zero and an infinity, beside an element that differs.
  EXPECT_THAT(Merged<uint32_t>(Info::DTYPE_F32, {{0x7f800001, 0x80000000, 0xff800000, 0},
                                                 {0x7f800001, 0x80000000, 0xff800000, 4}}),
              ElementsAre(0x7f800001, 0x80000000, 0xff800000, 3));
}

TEST(MergeBufferTest, NonFiniteValuesSpreadAsInASumAndLargeOnesStayFinite) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  constexpr float kLargest = std::numeric_limits<float>::max();
  EXPECT_THAT(Merged<float>(Info::DTYPE_F32, {{kInfinity, kInfinity, std::nanf(""), -kLargest},
                                              {1, -kInfinity, 1, kLargest}}),
              ElementsAre(kInfinity, testing::IsNan(), testing::IsNan(), kLargest / 2));
  // An infinity and the NaN with the most bits, against ones.
  EXPECT_THAT(Merged<uint16_t>(Info::DTYPE_BF16, {{0x7f80, 0x7fff}, {0x3f80, 0x3f80}}),
              ElementsAre(0x7f80, 0x7fff));
  EXPECT_THAT(Merged<uint16_t>(Info::DTYPE_F16, {{0x7c00, 0x7fff}, {0x3c00, 0x3c00}}),
              ElementsAre(0x7c00, 0x7fff));
}

TEST(MergeBufferTest, TheBitsDoNotDependOnWhereAShardEnds) {
  // Any bits at all, of which the first quarter are the same in every micro-batch.
  std::vector<std::vector<uint32_t>> values(3, std::vector<uint32_t>(256));
  for (size_t i = 0; i < values.size(); ++i) {
    for (size_t at = 0; at < 256; ++at) values[i][at] = Draw(at < 64 ? 0 : i, at);
  }
  for (const Info::Dtype dtype :
       {Info::DTYPE_F32, Info::DTYPE_F64, Info::DTYPE_F16, Info::DTYPE_BF16, Info::DTYPE_I64}) {
    const std::vector<uint32_t> whole = Merged(dtype, values);
    for (size_t cut = 2; cut < 256; cut += 2) EXPECT_EQ(Merged(dtype, values, cut), whole) << cut;
  }
}

}  // namespace
}  // namespace paceline
