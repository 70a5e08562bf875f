#include "core/state/late_save.h"

#include <gtest/gtest.h>

#include <array>
#include <string>

#include "core/model/contents.h"

namespace paceline {
namespace {

constexpr Step kSavedStep{4};
constexpr uint64_t kTensorFloats = 16;

std::string RecordOf(uint64_t tensor, uint64_t array, uint64_t floats) {
  const std::array<uint64_t, kRecordUnitBytes / 8> head = {tensor, array, 0, 4 * floats};
  return std::string(reinterpret_cast<const char*>(head.data()), sizeof head) +
         std::string(4 * floats, 'x');
}

// A member's share is the last two of three tensors, of which the last is frozen.
class LateSaveTest : public testing::Test {
 protected:
  static pb::Declaration Declaration() {
    pb::Declaration declaration;
    declaration.add_groups();
    for (int i = 0; i < 3; ++i) declaration.add_tensors()->add_shape(kTensorFloats);
    return declaration;
  }
  void CaptureOn(size_t trainer) {
    EXPECT_FALSE(save_.Capture(kSavedStep, share_));
    EXPECT_EQ(save_.TaskFor(trainer).data(), share_);
    save_.OnCaptured(trainer);
    EXPECT_TRUE(save_.Capture(kSavedStep, share_));
  }
  bool Arrives(size_t trainer, const std::string& records) {
    return save_.OnArrived(trainer, HeapCopy(records), layout_).ok();
  }

  Layout layout_{Declaration()};
  std::string share_ = DescribeShare(layout_, Range{layout_.tensors()[1].begin, layout_.floats()},
                                     layout_.tensors()[2], /*rest=*/false);
  std::string weights_ = RecordOf(1, 0, kTensorFloats) + RecordOf(2, 0, 0);
  LateSave save_;
};

TEST_F(LateSaveTest, AShareOutlastsUpdatesButNotItsTrainer) {
  CaptureOn(0);
  save_.OnUpdate();
  save_.OnGone(1);
  EXPECT_TRUE(save_.Has(kSavedStep));
  save_.OnGone(0);
  EXPECT_FALSE(save_.Has(kSavedStep));

  CaptureOn(1);
  EXPECT_TRUE(Arrives(1, weights_));
  EXPECT_FALSE(save_.Take(Next(kSavedStep)));
  EXPECT_EQ(save_.Take(kSavedStep).value_or(std::vector<TensorRecord>()).size(), 2);
}

TEST_F(LateSaveTest, TheShareOfAnEarlierStepIsNotTakenForALaterOne) {
  CaptureOn(0);
  EXPECT_FALSE(save_.Capture(Next(kSavedStep), share_));
  save_.TaskFor(0);
  EXPECT_TRUE(Arrives(0, weights_));
  save_.OnCaptured(0);
  EXPECT_FALSE(save_.Take(Next(kSavedStep)));
}

TEST_F(LateSaveTest, WeightsThatAreMissingShortOrUnwantedAreRefused) {
  CaptureOn(0);
  EXPECT_FALSE(Arrives(0, ""));
  EXPECT_FALSE(Arrives(0, RecordOf(1, 0, kTensorFloats)));
  EXPECT_FALSE(Arrives(0, RecordOf(1, 0, 0) + RecordOf(2, 0, 0)));
  EXPECT_FALSE(Arrives(0, weights_ + RecordOf(7, 0, kTensorFloats)));
}

TEST_F(LateSaveTest, AWholeStateIsCutByTensorOrElseGoesWithTheRest) {
  const std::string own = RecordOf(2, kStorageArray, kTensorFloats);
  const std::string others = RecordOf(kNoTensor, kOwnStateArray, 0) + RecordOf(0, kStorageArray, 0);
  const std::vector<Slice> pieces = CutShare(HeapCopy(others + own), share_);
  ASSERT_EQ(pieces.size(), 1);
  EXPECT_EQ(pieces[0].text(), own);

  EXPECT_TRUE(CutShare(HeapCopy("opaque"), share_).empty());
  const std::string first = DescribeShare(layout_, {}, {}, /*rest=*/true);
  EXPECT_EQ(CutShare(HeapCopy("opaque"), first).at(0).text(), "opaque");
}

}  // namespace
}  // namespace paceline
