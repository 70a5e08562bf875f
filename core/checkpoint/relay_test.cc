#include "core/checkpoint/relay.h"

#include <map>

#include "core/checkpoint/download.h"
#include "core/checkpoint/test_support.h"
#include "core/testing/heap.h"

namespace paceline::storage_testing {
namespace {

// Two readers want all of a checkpoint that is longer than one may get ahead of the other.
class RelayTest : public StorageTest, public Relay::Audience {
 protected:
  static constexpr uint64_t kLead = Relay::kLeadBytes / (kExtentFloats * sizeof(float));
  static constexpr uint64_t kExtents = kLead + 4;
  static constexpr Duration kPatience = std::chrono::seconds(3);
  static constexpr LinkId kFast{1};
  static constexpr LinkId kSlow{2};

  void SetUp() override {
    model_ = ModelOf({kExtents * kExtentFloats});
    JobDirectory directory = Claim();
    ASSERT_OK(Commit(directory, 1));
    relay_.emplace(env_, Checkpoint::Open(files_, PathOf(1)).value(), *this, kPatience);
    files_.Intercept([this](Operation, const std::string&) { return ++reads_, fate_; });
  }

  size_t CountReaders(const pb::Extent& /*extent*/) override { return 2; }
  void Deliver(LinkId link, const pb::Extent& extent, const Slice& data) override {
    EXPECT_EQ(data.floats()[0], static_cast<float>(extent.begin() + 1));
    ++delivered_[link];
  }

  absl::Status Advance() {
    RETURN_IF_ERROR(relay_->Advance().status());
    env_.RunTasks();
    return relay_->Advance().status();
  }
  // Asks for one extent after another, until it has all or is kept waiting.
  void Load(LinkId link) {
    ASSERT_OK(Advance());
    while (asked_[link] == delivered_[link] && asked_[link] < kExtents) {
      pb::Extent extent;
      extent.set_step(1);
      extent.set_begin(asked_[link]++ * kExtentFloats);
      extent.set_end(asked_[link] * kExtentFloats);
      relay_->OnFetch(link, extent);
      if (!Advance().ok()) return;
    }
  }

  Heap env_;
  std::optional<Relay> relay_;
  std::map<LinkId, uint64_t> asked_;
  std::map<LinkId, uint64_t> delivered_;
  uint64_t reads_ = 0;
  Fate fate_ = Fate::kSucceed;
};

TEST_F(RelayTest, TheFastReaderWaitsSoThatEachExtentIsReadOnce) {
  Load(kFast);
  EXPECT_EQ(delivered_[kFast], kLead);
  Load(kSlow);
  Load(kFast);
  EXPECT_EQ(delivered_[kFast], kExtents);
  EXPECT_EQ(delivered_[kSlow], kExtents);
  EXPECT_EQ(reads_, kExtents);
}

TEST_F(RelayTest, AReaderThatStaysAwayHoldsTheOtherUpOnlyOnce) {
  Load(kFast);
  env_.Wait(2 * kPatience);
  Load(kFast);
  EXPECT_EQ(delivered_[kFast], kExtents);
  Load(kSlow);
  EXPECT_EQ(delivered_[kSlow], kExtents);
}

TEST_F(RelayTest, ARequestOutlastsAReadThatFails) {
  fate_ = Fate::kFail;
  Load(kFast);
  EXPECT_EQ(delivered_[kFast], 0);
  fate_ = Fate::kSucceed;
  Load(kFast);
  EXPECT_EQ(delivered_[kFast], kLead);
}

}  // namespace
}  // namespace paceline::storage_testing
