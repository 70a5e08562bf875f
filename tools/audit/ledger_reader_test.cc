#include "core/checkpoint/ledger_reader.h"

#include <gmock/gmock.h>

#include <cmath>
#include <string>
#include <vector>

#include "core/spec/json.h"
#include "core/testing/memory_file_system.h"

namespace paceline {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

class LineReaderTest : public ::testing::Test {
 protected:
  static std::vector<std::string> Drain(LineReader& reader) {
    std::vector<std::string> lines;
    while (const auto line = reader.Next().value()) lines.emplace_back(*line);
    return lines;
  }
  void Append(std::string_view text) { ASSERT_TRUE(file_->Append(AsBytes(text)).ok()); }

  MemoryFileSystem files_;
  std::unique_ptr<File> file_ = *files_.Open("/lines", FileSystem::Mode::kAppend);
};

TEST_F(LineReaderTest, ATornLineIsGivenOnceItIsWhole) {
  LineReader reader(*file_);
  Append("one\n\ntw");
  EXPECT_THAT(Drain(reader), ElementsAre("one", ""));
  EXPECT_EQ(reader.offset(), 5);
  Append("o\nthree\n");
  EXPECT_THAT(Drain(reader), ElementsAre("two", "three"));
  EXPECT_EQ(reader.offset(), file_->size());

  LineReader later(*file_, 5);
  EXPECT_THAT(Drain(later), ElementsAre("two", "three"));
}

TEST_F(LineReaderTest, LinesOfAnyLengthUpToTheLimitAreWhole) {
  std::vector<std::string> lines;
  for (const size_t length : {(256 << 10) - 1, 0, 256 << 10, 7, 1 << 20, 300'000, 1}) {
    Append(lines.emplace_back(length, static_cast<char>('a' + lines.size())) + "\n");
  }
  LineReader reader(*file_);
  EXPECT_TRUE(Drain(reader) == lines);
}

TEST_F(LineReaderTest, ALongerLineIsDamageWhetherItEndsOrNot) {
  Append(std::string(LineReader::kMaxLineBytes + 1, 'x'));
  EXPECT_TRUE(absl::IsDataLoss(LineReader(*file_).Next().status()));
  Append("\n");
  EXPECT_TRUE(absl::IsDataLoss(LineReader(*file_).Next().status()));
}

TEST(ParseStepRecordTest, ReadsBackWhatTheLedgerWrites) {
  pb::StepRecord record;
  record.set_step(uint64_t{1} << 60);
  record.set_time(1798183204.872757);
  record.set_loss(0.1 + 0.2);
  record.set_samples(256);
  record.set_lr(1e-300);
  record.set_grad_norm(3);
  record.set_skipped(true);
  record.set_nonfinite_loss(true);
  (*record.mutable_logged())[std::string("a\n\"\0b", 5)] = -2.5;
  pb::Contribution& contribution = *record.add_contributions();
  contribution.set_micro_batch(4095);
  contribution.set_trainer(7);
  contribution.set_weights_step(5);
  contribution.set_batch(9);
  contribution.set_staleness(0);
  contribution.set_seconds(0.25);
  record.add_contributions();
  EXPECT_EQ(ParseStepRecord(ToJson(record)).value().DebugString(), record.DebugString());
}

TEST(ParseStepRecordTest, NullIsNanAndUnknownFieldsArePassedOver) {
  const auto record =
      ParseStepRecord(R"({"step":1,"time":2,"loss":null,"contributions":[],"x":{}})");
  EXPECT_TRUE(std::isnan(record.value().loss()));
}

TEST(ParseStepRecordTest, SaysWhatIsWrong) {
  const std::string head = R"({"step":1,"time":2,"loss":3,"contributions":)";
  std::string objects = head + "[";
  while (objects.size() < LineReader::kMaxLineBytes - 10) objects += "{},";
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "not JSON"},
      {head, "not JSON"},
      {head + "[]}" + '\0' + "rest", "zero byte"},
      {"[1]", "expected a JSON object"},
      {R"({"step":1})", "no `time`"},
      {R"({"step":-1,"time":2,"loss":3,"contributions":[]})", "`step` is not a whole number"},
      {R"({"step":1.5,"time":2,"loss":3,"contributions":[]})", "`step` is not a whole number"},
      {head + "{}}", "`contributions` is not a list"},
      {head + R"([{"microBatch":4294967296,"trainer":0,"weightsStep":0}]})", "`microBatch` is not"},
      {head + R"([],"skipped":1})", "`skipped` is not true or false"},
      {head + R"([],"logged":{"a\nb":"c"}})", R"(`a\nb` is not a number)"},
      {head + std::string(100'000, '[') + std::string(100'000, ']') + "}", "a JSON object"},
      {objects + "{}]}", "no `microBatch`"}};
  for (const auto& [line, words] : cases) {
    const absl::Status status = ParseStepRecord(line).status();
    EXPECT_TRUE(absl::IsDataLoss(status)) << words;
    EXPECT_THAT(std::string(status.message()), HasSubstr(words));
  }
}

TEST(ParseEventTest, ReadsBackEveryKindAndNoOther) {
  for (int i = 0; i < pb::Event::Kind_descriptor()->value_count(); ++i) {
    pb::Event event;
    event.set_time(1.5);
    event.set_step(3);
    event.set_kind(static_cast<pb::Event::Kind>(pb::Event::Kind_descriptor()->value(i)->number()));
    event.set_process("ps-0");
    event.set_text("two\nlines");
    EXPECT_EQ(ParseEvent(ToJson(event)).value().DebugString(), event.DebugString());
  }
  EXPECT_TRUE(absl::IsDataLoss(ParseEvent(R"({"time":1,"step":2,"kind":"comet"})").status()));
}

}  // namespace
}  // namespace paceline
