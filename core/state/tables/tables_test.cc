#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <vector>

#include "core/model/first_row.h"
#include "core/state/tables/keyed_rows.h"
#include "core/state/tables/lookup.h"
#include "core/state/tables/rows.h"
#include "core/testing/heap.h"
#include "core/testing/models.h"

namespace paceline {
namespace {

using ::testing::ElementsAre;

pb::Declaration WithTable(uint64_t rows, uint64_t width) {
  pb::Declaration model = ModelOf({1, rows});
  model.mutable_tensors(1)->set_kind(pb::TensorInfo::KIND_TABLE);
  model.mutable_tensors(1)->add_shape(width);
  return model;
}

TEST(StripingTest, EveryRowHasOnePlaceAndNoPlaceIsEmpty) {
  for (uint32_t partitions = 1; partitions <= 7; ++partitions) {
    const Striping striping(/*keyed=*/false, partitions);
    for (uint64_t rows = 1; rows <= 30; ++rows) {
      uint64_t slots = 0;
      for (uint32_t i = 0; i < partitions; ++i) slots += striping.Slots(i, rows);
      EXPECT_EQ(slots, rows);
      for (uint64_t id = 0; id < rows; ++id) {
        EXPECT_LT(striping.SlotOf(id), striping.Slots(striping.PartitionOf(id), rows));
        EXPECT_EQ(striping.IdAt(striping.PartitionOf(id), striping.SlotOf(id)), id);
      }
    }
  }
}

TEST(StripingTest, IdsThatAreAllMultiplesOfTheCountAreSpreadEvenly) {
  for (const bool keyed : {false, true}) {
    std::vector<int> counts(4);
    for (uint64_t i = 0; i < 4000; ++i) ++counts[Striping(keyed, 4).PartitionOf(4 * i)];
    EXPECT_THAT(counts, testing::Each(testing::AllOf(testing::Gt(900), testing::Lt(1100))));
  }
}

TEST(IdIndexTest, NumbersIdsAsAMapWouldAcrossUses) {
  IdIndex index;
  for (const uint64_t count : {5000, 3, 700}) {
    index.Clear();
    std::map<uint64_t, uint32_t> plain;
    // The lists grow from one id to more than the index takes at once.
    for (uint64_t done = 0; done < count; done += done + 1) {
      std::vector<uint64_t> ids(done + 1);
      for (uint64_t i = 0; i < ids.size(); ++i) ids[i] = Draw(count, done + i) % 900 << 40;
      std::vector<uint32_t> numbers(ids.size());
      index.AddAll(ids, numbers.data());
      for (uint64_t i = 0; i < ids.size(); ++i) {
        ASSERT_EQ(numbers[i], plain.try_emplace(ids[i], plain.size()).first->second);
        ASSERT_EQ(index.ids()[numbers[i]], ids[i]);
      }
    }
    EXPECT_EQ(index.size(), plain.size());
  }
}

TEST(RowSumTest, ARowIsDividedByTheWholeBatchHoweverFewTouchedIt) {
  const std::vector<uint64_t> first = {7, 9};
  const std::vector<uint64_t> second = {9, 9};  // A faulty peer's repeat counts once.
  const std::vector<float> values = {4, 8};
  const std::vector<RowSum::Term> terms = {{0, 3, {first, values.data()}},
                                           {2, 1, {second, values.data()}}};
  RowSum sum;
  sum.Compute(terms, 1, 4);
  EXPECT_THAT(sum.rows().ids, ElementsAre(7, 9));
  EXPECT_THAT(std::span(sum.rows().values, 2), ElementsAre(3, 7));
  EXPECT_THAT(sum.squares(), ElementsAre(9, 49));
}

TEST(RowFormatTest, CountsThatDoNotFitThePayloadAreRefused) {
  const RowFormat format(WithTable(10, 2));
  const auto fits = [&](const std::vector<uint64_t>& counts, size_t bytes) {
    return format.Unpack({{counts.begin(), counts.end()}, HeapSlice(bytes)}).ok();
  };
  EXPECT_TRUE(fits({3}, 48));
  EXPECT_FALSE(fits({3}, 44));
  EXPECT_FALSE(fits({3, 0}, 48));
  EXPECT_FALSE(fits({}, 48));
  EXPECT_FALSE(fits({(uint64_t{1} << 60) + 3}, 48));
}

TEST(LookupTest, AnIdOutOfRangeIsNamedWithItsTable) {
  const pb::Declaration model = WithTable(10, 2);
  const std::vector<int64_t> ids = {9, -4};
  pb::Lookup message;
  message.add_lists()->set_tensor(1);
  message.mutable_lists(0)->set_ids(ids.data(), ids.size() * sizeof(int64_t));
  EXPECT_EQ(Lookup::Read(message, model, Layout(model)).status().message(),
            "id -4 is out of range for t1, which has 10 rows");
  message.mutable_lists(0)->set_tensor(0);
  EXPECT_FALSE(Lookup::Read(message, model, Layout(model)).ok());
}

TEST(FirstRowsTest, HaveTheGivenDeviationAndDependOnSeedTableAndId) {
  const auto row = [](uint64_t seed, const char* table, uint64_t id) {
    std::vector<float> values(20'000);
    FirstRows(seed, table, 0.5F).Fill(id, values);
    return values;
  };
  const std::vector<float> values = row(1, "a", 5);
  EXPECT_NEAR(std::reduce(values.begin(), values.end()) / 20'000, 0, 0.01);
  EXPECT_NEAR(std::inner_product(values.begin(), values.end(), values.begin(), 0.0) / 20'000, 0.25,
              0.01);
  EXPECT_EQ(
      std::set({values, row(1, "a", 5), row(2, "a", 5), row(1, "b", 5), row(1, "a", 6)}).size(), 4);
}

// Enough rows for the index to grow and for freed slots to be used again under a snapshot.
TEST(KeyedRowsTest, ASnapshotKeepsItsStepWhileRowsComeChangeAndGo) {
  constexpr uint64_t kLife = 3;
  const Section section{.keyed = true, .evict_after = kLife, .width = 1, .arrays = 1};
  Heap heap;
  KeyedRows rows(heap, section);
  std::map<uint64_t, uint64_t> last;  // By id.
  const auto train = [&](uint64_t step) {
    for (uint64_t i = 0; i < 3000; ++i) {
      const uint64_t id = Draw(step, i) % 20'000;
      const Slot slot = rows.Find(id, Step{step - 1});
      ASSERT_EQ(slot != kNoSlot, last.contains(id));
      *rows.Change(slot != kNoSlot ? slot : rows.Insert(id), Step{step}) = static_cast<float>(step);
      last[id] = step;
    }
    rows.Sweep(Step{step});
    std::erase_if(last, [&](const auto& entry) { return entry.second + kLife <= step; });
  };
  for (uint64_t step = 1; step <= 10; ++step) train(step);
  const std::unique_ptr<RowSnapshot> snapshot = rows.Freeze(Step{10});
  snapshot->List();
  std::map<uint64_t, std::pair<uint64_t, uint64_t>> expected;  // By key.
  for (const auto& entry : last) expected[Scramble(entry.first)] = entry;
  ASSERT_EQ(snapshot->size(), expected.size());

  uint64_t read = 0;
  std::vector<float> record(section.record_floats());
  for (uint64_t step = 10; const auto& [key, entry] : expected) {
    if (read % 500 == 0) train(++step);
    snapshot->Read({read, read + 1}, record.data());
    ++read;
    ASSERT_EQ(LoadWord(record.data()), entry.first);
    ASSERT_EQ(record.back(), entry.second);
  }
  EXPECT_LT(rows.size(), 4 * 3000);
}

}  // namespace
}  // namespace paceline
