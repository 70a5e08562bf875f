// GatherRows and SumRows, against the loops that paceline_gather() and paceline_scatter() run.
#include <gtest/gtest.h>

#include <cstdint>
#include <random>
#include <vector>

#include "core/base/row_loops.h"
#include "kernels/gpu/launches.h"
#include "kernels/gpu/test_machine.h"

namespace paceline::kernels::gpu {
namespace {

using Floats = std::vector<float>;
using Numbers = std::vector<uint32_t>;

constexpr uint32_t kTableRows = 20;
constexpr size_t kRowWidths[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 16, 33, 64, 1024, 1027};

Numbers RandomRows(size_t count) {
  std::mt19937 random(count);
  Numbers rows(count);
  for (uint32_t& row : rows) row = random() % kTableRows;
  return rows;
}

using RowsTest = OnMachine;
INSTANTIATE_TEST_SUITE_P(, RowsTest, kEveryMachine, MachineName);

TEST_P(RowsTest, GathersAtEveryWidthAndOffset) {
  for (const size_t width : kRowWidths) {
    const Floats rows = AwkwardFloats(kTableRows * width, 1);
    for (const size_t count : {size_t{0}, size_t{1}, 3 + 1200 / (width + 1)}) {
      const Numbers places = RandomRows(count);
      Floats expected(count * width);
      for (size_t i = 0; i < count; ++i) {
        CopyRow(rows.data() + places[i] * width, width, expected.data() + i * width);
      }
      for (size_t offsets = 0; offsets < 16; ++offsets) {
        float* out = Put(Floats(expected.size(), 77), offsets % 4);
        Launch(GatherRows{Put(rows, offsets / 4), Put(places), count, width, out});
        ASSERT_TRUE(SameBits(Get(out, expected.size()), expected)) << count << " x " << width;
        CheckGuardsAndFree();
      }
    }
  }
}

TEST_P(RowsTest, SumsInOrderAndKeepsDenormals) {
  const Numbers starts = {0, 1, 3, 6, 7, 20, 24, 29};
  const Numbers order = RandomRows(starts.back());
  const size_t count = starts.size() - 1;
  for (const size_t width : kRowWidths) {
    for (const auto floats : {OrdinaryFloats, AwkwardFloats}) {
      const Floats rows = floats(kTableRows * width, 1);
      Floats expected(count * width);
      for (size_t i = 0; i < count; ++i) {
        CopyRow(rows.data() + order[starts[i]] * width, width, expected.data() + i * width);
        for (uint32_t k = starts[i] + 1; k < starts[i + 1]; ++k) {
          AddTo(expected.data() + i * width, rows.data() + order[k] * width, width);
        }
      }
      for (size_t offsets = 0; offsets < 16; ++offsets) {
        float* out = Put(Floats(expected.size(), 77), offsets % 4);
        Launch(SumRows{Put(rows, offsets / 4), Put(order), Put(starts), count, width, out});
        ASSERT_TRUE(SameBits(Get(out, expected.size()), expected, Nans::kAlike)) << width;
        CheckGuardsAndFree();
      }
    }
  }
}

TEST_P(RowsTest, ReadsPastFourBillionFloats) {
  constexpr uint32_t kFirst = 0xffff'fffe;
  const float* rows = ArrayAround(Put(Floats{1, 2, 3, 4, 5, 10, 20, 30, 40, 50}), kFirst * 5ULL);
  const uint32_t* places = Put(Numbers{kFirst + 1, kFirst});
  float* out = Put(Floats(10));
  Launch(GatherRows{rows, places, 2, 5, out});
  EXPECT_EQ(Get(out, 10), (Floats{10, 20, 30, 40, 50, 1, 2, 3, 4, 5}));
  Launch(SumRows{rows, places, Put(Numbers{0, 2}), 1, 5, out});
  EXPECT_EQ(Get(out, 5), (Floats{11, 22, 33, 44, 55}));
}

}  // namespace
}  // namespace paceline::kernels::gpu
