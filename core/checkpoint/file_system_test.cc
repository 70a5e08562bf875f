#include "core/checkpoint/test_support.h"

namespace paceline::storage_testing {
namespace {

using MemoryFileSystemTest = StorageTest;

TEST_F(MemoryFileSystemTest, BytesAndNamesAreEachLostUnlessSynced) {
  for (const std::string name : {"/out/named", "/out/unnamed"}) {
    const auto file = *files_.Open(name, FileSystem::Mode::kAppend);
    ASSERT_OK(file->Append(AsBytes("kept")));
    ASSERT_OK(file->Sync());
    ASSERT_OK(file->Append(AsBytes(" lost")));
    if (name == "/out/named") {
      ASSERT_OK(files_.SyncDirectory("/out"));
    }
  }
  EXPECT_EQ(files_.PeekDurable("/out/named"), "kept");
  const auto clone = files_.Clone();
  files_.LosePower();
  EXPECT_EQ(files_.Peek("/out/named"), "kept");
  EXPECT_EQ(files_.Peek("/out/unnamed"), std::nullopt);
  EXPECT_EQ(clone->Peek("/out/unnamed"), "kept lost");
}

TEST(ReplaceFileTest, LeavesTheOldTextOrTheNewAfterAnyCrash) {
  for (int run = 0; run < 200; ++run) {
    MemoryFileSystem files;
    files.Put("/f", "old");
    files.Intercept(CrashAfter(run % 6));
    const bool done = ReplaceFile(files, "/f", "a new text").ok();
    files.LosePower(LuckOf(run));
    EXPECT_TRUE(files.Peek("/f") == "a new text" || (!done && files.Peek("/f") == "old"));
  }
}

TEST(SealedTest, ReadsBackAndNoticesEveryFlippedBitAndEveryCut) {
  constexpr Format kFormat{"paceline-test", 1};
  const std::string text = Seal(kFormat, RecordOf(12));
  pb::StepRecord record;
  ASSERT_OK(Unseal(kFormat, text, "f", record));
  EXPECT_EQ(record.step(), 12);
  for (size_t i = 0; i < text.size(); ++i) {
    std::string flipped = text;
    flipped[i] ^= 1;
    EXPECT_TRUE(Fails(Unseal(kFormat, flipped, "f", record), kDataLoss, "f is damaged")) << i;
    EXPECT_TRUE(Fails(Unseal(kFormat, text.substr(0, i), "f", record), kDataLoss, "f is damaged"));
  }
}

TEST(SealedTest, ReadsOlderVersionsAndRefusesNewerOnes) {
  pb::StepRecord record;
  const std::string text = Seal({"paceline-test", 2}, record);
  ASSERT_OK(Unseal({"paceline-test", 3}, text, "f", record));
  EXPECT_TRUE(Fails(Unseal({"paceline-test", 1}, text, "f", record), kFailedPrecondition,
                    "format version 2, and this Paceline reads up to 1"));
}

}  // namespace
}  // namespace paceline::storage_testing
