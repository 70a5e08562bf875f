#include "core/checkpoint/checked_file.h"

#include <random>

#include "core/checkpoint/array_file.h"
#include "core/checkpoint/test_support.h"

namespace paceline::storage_testing {
namespace {

class CheckedFileTest : public StorageTest {
 protected:
  // Writes it in pieces of any size.
  void Write(size_t bytes) {
    data_.resize(bytes);
    std::ranges::generate(data_, [&] { return static_cast<char>(random_()); });
    CheckedWriter writer(*files_.Open("/out/part", FileSystem::Mode::kReplace));
    for (size_t at = 0, size = 0; at < bytes; at += size) {
      size = random_() % (2 * kCheckedBlockBytes);
      ASSERT_OK(writer.Append(AsBytes(std::string_view(data_).substr(at, size))));
    }
    checksum_ = writer.Finish().value();
  }
  std::shared_ptr<File> Reopen() {
    return OpenChecked(*files_.Open("/out/part", FileSystem::Mode::kRead), data_.size(), checksum_)
        .value();
  }

  std::mt19937_64 random_{1};
  std::string data_;
  uint64_t checksum_ = 0;
};

TEST_F(CheckedFileTest, AnyRangeReadsBackAndItsBytesComeFirstInTheFile) {
  for (const size_t bytes : {0UL, 1UL, kCheckedBlockBytes, 5 * kCheckedBlockBytes + 7}) {
    Write(bytes);
    EXPECT_TRUE(Text("/out/part").starts_with(data_));
    const std::shared_ptr<File> file = Reopen();
    for (int i = 0; i < 50; ++i) {
      const size_t offset = random_() % (bytes + 1);
      const size_t size = random_() % (bytes - offset + 1);
      ASSERT_TRUE(ReadText(*file, offset, size).value() == data_.substr(offset, size));
    }
  }
}

TEST_F(CheckedFileTest, DamageShowsInItsOwnBlockOrIfTheChecksumsHaveIt) {
  Write(3 * kCheckedBlockBytes);
  FlipABit("/out/part");
  EXPECT_TRUE(ReadText(*Reopen(), 0, kCheckedBlockBytes).ok());
  EXPECT_TRUE(Fails(ReadText(*Reopen(), kCheckedBlockBytes, 1).status(), kDataLoss, "checksum"));

  Write(3 * kCheckedBlockBytes);
  ++checksum_;
  EXPECT_TRUE(Fails(ReadText(*Reopen(), 0, 1).status(), kDataLoss, "checksum"));
}

TEST_F(CheckedFileTest, MergedRunsAreTheirRecordsSortedFromAnyOffset) {
  const Section section{.keyed = true, .width = 2, .arrays = 1};
  using Record = std::array<uint64_t, 2>;
  const auto by_key = [&](const Record& record) { return section.Key(record[0]); };
  const auto text_of = [](const std::vector<Record>& records) {
    return std::string(reinterpret_cast<const char*>(records.data()), records.size() * 16);
  };
  std::vector<Record> all;
  std::vector<StoredRun> runs;
  for (const size_t count : {70000, 0, 1, 300}) {  // The first takes more than one read.
    std::vector<Record> records(count);
    for (Record& record : records) all.push_back(record = {random_(), random_()});
    std::ranges::sort(records, {}, by_key);
    files_.Put("/run", "head" + text_of(records));
    runs.push_back({{0, 4 * count}, *files_.Open("/run", FileSystem::Mode::kRead), 4});
  }
  std::ranges::sort(all, {}, by_key);
  const std::string expected = text_of(all);
  const std::shared_ptr<File> merged = Merged("", section, runs);
  for (const size_t offset : {0UL, expected.size() - 3, 21UL}) {
    ASSERT_TRUE(ReadText(*merged, offset, expected.size() - offset).value() ==
                expected.substr(offset));
  }
}

}  // namespace
}  // namespace paceline::storage_testing
