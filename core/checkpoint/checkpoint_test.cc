#include "core/checkpoint/test_support.h"

namespace paceline::storage_testing {
namespace {

using CheckpointTest = StorageTest;

bool Has(const Checkpoint& checkpoint, uint32_t array, Range floats) {
  return std::ranges::any_of(checkpoint.contents(), [&](const Array& each) {
    return each.number == array && each.floats.Contains(floats);
  });
}

TEST_F(CheckpointTest, ReadsBackWhatWasWritten) {
  JobDirectory directory = Claim();
  ASSERT_OK(Commit(directory, 3));
  const Checkpoint checkpoint = Checkpoint::Open(files_, PathOf(3)).value();
  EXPECT_EQ(checkpoint.manifest().job().id(), 7);
  std::vector<float> floats(2);
  ASSERT_OK(checkpoint.Read(0, {16, 18}, std::as_writable_bytes(std::span(floats))));
  EXPECT_THAT(floats, ElementsAre(19, 20));
  EXPECT_FALSE(Has(checkpoint, 1, {0, 1}));
  EXPECT_FALSE(Has(checkpoint, 0, {0, kBlockFloats + 1}));
}

TEST_F(CheckpointTest, CarriedStateOfAnySizeFollowsTheArrays) {
  const std::vector<std::string> states = {"abcde", "", std::string("\0\1", 2), "four"};
  JobDirectory directory = Claim();
  ASSERT_OK(Commit(directory, 1));
  pb::Manifest manifest = *directory.newest();
  for (const std::string& state : states) manifest.add_carried_bytes(state.size());
  const auto writer = directory.BeginCheckpoint()().value();
  ASSERT_OK(writer->Append(HeapSlice(Layout(model_).bytes()).bytes()));
  std::vector<Slice> slices;
  std::ranges::transform(states, std::back_inserter(slices), HeapCopy);
  const Slice written = HeapSlice(4 * sizeof(float));
  PackCarried(slices, written);
  ASSERT_OK(writer->Append(written.bytes()));
  ASSERT_OK(CommitWritten(directory, writer, manifest));

  const Checkpoint checkpoint = Checkpoint::Open(files_, PathOf(1)).value();
  EXPECT_TRUE(Has(checkpoint, kCarriedArray, {0, 4}));
  EXPECT_FALSE(Has(checkpoint, kCarriedArray, {0, 5}));
  const Slice packed = HeapSlice(4 * sizeof(float));
  for (const Range part : {Range{0, 1}, Range{1, 4}}) {
    ASSERT_OK(checkpoint.Read(kCarriedArray, part, packed.Floats(part).bytes()));
  }
  EXPECT_TRUE(std::ranges::equal(UnpackCarried(packed, checkpoint.manifest().carried_bytes()),
                                 states, {}, &Slice::text));

  std::string data = Text(PathOf(1) + "/arrays.bin");
  data.back() ^= 1;
  files_.Put(PathOf(1) + "/arrays.bin", data);
  EXPECT_TRUE(Fails(Checkpoint::Open(files_, PathOf(1)).status(), kDataLoss, "checksum"));
}

TEST_F(CheckpointTest, DamageIsNamed) {
  JobDirectory directory = Claim();
  ASSERT_OK(Commit(directory, 1));
  const std::string data = PathOf(1) + "/arrays.bin";
  const auto open = [&] { return Checkpoint::Open(files_, PathOf(1)).status(); };
  FlipABit(data);
  EXPECT_TRUE(Fails(open(), kDataLoss, "arrays.bin is damaged: its checksum"));
  files_.Put(data, "short");
  EXPECT_TRUE(Fails(open(), kDataLoss, "it has 5 bytes, not 16392"));
  ASSERT_OK(files_.Remove(data));
  EXPECT_TRUE(Fails(open(), kDataLoss, "arrays.bin"));
}

TEST_F(CheckpointTest, OnlyTheNewestAreKeptAndAnAbandonedOneLeavesNothing) {
  JobDirectory directory = Claim();
  for (const uint64_t step : {0, 2, 5, 9}) ASSERT_OK(Commit(directory, step));
  ASSERT_OK(directory.BeginCheckpoint()().value()->Append(AsBytes("abandoned")));
  EXPECT_THAT(*files_.List("/out/checkpoints"), ElementsAre("step-000000005", "step-000000009"));
}

}  // namespace
}  // namespace paceline::storage_testing
