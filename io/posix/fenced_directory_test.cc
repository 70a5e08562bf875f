#include "io/posix/fenced_directory.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <thread>

#include "io/token.h"

namespace paceline {
namespace {

using Mode = FileSystem::Mode;

class FencedDirectoryTest : public testing::Test {
 protected:
  FencedDirectoryTest() { std::filesystem::create_directories(root_); }
  ~FencedDirectoryTest() override { std::filesystem::remove_all(root_); }

  absl::StatusOr<std::unique_ptr<FencedDirectory>> Take(const char* owner, uint64_t epoch) {
    return FencedDirectory::Take(root_, {owner, epoch}, {ledger_});
  }
  static std::string Text(const std::string& path) { return *ReadInput(path, 1 << 20); }

  std::string root_ = testing::TempDir() + "fenced-" + std::to_string(RandomId());
  std::string ledger_ = root_ + "/ledger";
  std::string state_ = root_ + "/state";
};

TEST_F(FencedDirectoryTest, OnlyALaterOneOfTheSameOwnerTakesOverFromTheLiving) {
  auto first = Take("a", 5);
  for (const auto& [owner, epoch] : {std::pair("a", 5), {"a", 4}, {"b", 6}, {"", 6}}) {
    EXPECT_TRUE(absl::IsAlreadyExists(Take(owner, epoch).status())) << owner << epoch;
    EXPECT_TRUE((*first)->CheckInPlace().ok());
  }
  auto second = Take("a", 6);
  ASSERT_TRUE(second.ok());
  EXPECT_TRUE(absl::IsCancelled((*first)->CheckInPlace()));
  first->reset();
  EXPECT_TRUE((*second)->CheckInPlace().ok());
  second->reset();
  const auto by_hand = Take("", 0);
  ASSERT_TRUE(by_hand.ok());
  EXPECT_TRUE(absl::IsAlreadyExists(Take("a", 7).status()));
}

TEST_F(FencedDirectoryTest, NothingThatThePredecessorHadOpenReachesTheSuccessorsFiles) {
  const auto old = *Take("a", 1);
  const auto old_ledger = *old->Open(ledger_, Mode::kAppend);
  const auto old_draft = *old->Open(state_ + ".partial", Mode::kReplace);
  ASSERT_TRUE(old_ledger->Append(AsBytes("1")).ok());

  const auto successor = *Take("a", 2);
  const auto draft = *successor->Open(state_ + ".partial", Mode::kReplace);
  ASSERT_TRUE(draft->Append(AsBytes("new")).ok());
  for (File* file : {old_ledger.get(), old_draft.get()}) {
    file->Truncate(0).IgnoreError();
    file->Append(AsBytes("old")).IgnoreError();
    EXPECT_TRUE(absl::IsCancelled(file->Sync()));
  }
  EXPECT_TRUE(absl::IsCancelled(old->Rename(state_ + ".partial", state_)));
  EXPECT_TRUE(absl::IsCancelled(old->Remove(ledger_)));
  EXPECT_TRUE(absl::IsCancelled(old->Open(ledger_, Mode::kReplace).status()));
  ASSERT_TRUE(successor->Rename(state_ + ".partial", state_).ok());
  EXPECT_EQ(Text(ledger_), "1");
  EXPECT_EQ(Text(state_), "new");
}

TEST_F(FencedDirectoryTest, APredecessorThatIsBusyWritingNeverHasTheLastWord) {
  for (uint64_t epoch = 0; epoch < 100; epoch += 2) {
    const auto old = *Take("a", epoch);
    std::atomic<bool> begun = false;
    std::jthread writer([&] {
      while (ReplaceFile(*old, state_, "old").ok()) begun = true;
      begun = true;
    });
    while (!begun) std::this_thread::yield();
    const auto successor = Take("a", epoch + 1);
    ASSERT_TRUE(successor.ok()) << successor.status();
    ASSERT_TRUE(ReplaceFile(**successor, state_, "new").ok());
    writer.join();
    ASSERT_EQ(Text(state_), "new");
  }
}

}  // namespace
}  // namespace paceline
