#include <fmt/core.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <nlohmann/json.hpp>
#include <string>

#include "core/testing/memory_file_system.h"
#include "tools/view/run_view.h"
#include "tools/view/view_json.h"

namespace paceline {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

constexpr const char* kLedger = "job/steps.jsonl";
constexpr int kSpikeLoss = 9;

// Lines for any one-digit `loss` and `era` are equally long, so a file's size tells nothing.
std::string Line(int step, int loss, int era = 1, int trainer = 0, const std::string& more = "") {
  return fmt::format(R"({{"step":{},"time":{},"loss":{},"samples":8,"contributions":[)"
                     R"({{"microBatch":0,"trainer":{},"weightsStep":0,"seconds":0.5}}]{}}})"
                     "\n",
                     step, era * 1'000'000 + step, loss, trainer, more);
}

std::string Lines(int first, int last, int loss, int era = 1) {
  std::string lines;
  for (int step = first; step <= last; ++step) lines += Line(step, loss, era);
  return lines;
}

class RunViewTest : public ::testing::Test {
 protected:
  void Read(const std::string& ledger) {
    files_.Put(kLedger, ledger);
    CatchUp();
  }
  void CatchUp() {
    while (view_.Advance()) {
    }
  }
  [[nodiscard]] StepBucket Total() const {
    StepBucket total;
    for (const StepBucket& bucket : view_.history().buckets()) total += bucket;
    return total;
  }

  MemoryFileSystem files_;
  RunView view_{files_, "job"};
};

TEST_F(RunViewTest, MergedBucketsKeepEveryStepAndASpike) {
  Read(Lines(1, 4320, 1) + Line(4321, kSpikeLoss) + Lines(4322, 20'000, 1));

  EXPECT_LE(view_.history().buckets().size(), History::kMaxBuckets);
  uint64_t next = 1;
  for (const StepBucket& bucket : view_.history().buckets()) {
    EXPECT_EQ(bucket.first_step, std::exchange(next, bucket.last_step + 1));
    const bool has_spike = bucket.first_step <= 4321 && 4321 <= bucket.last_step;
    EXPECT_EQ(bucket.loss.high, has_spike ? kSpikeLoss : 1);
  }
  EXPECT_EQ(next, 20'001);
  EXPECT_EQ(Total().samples, 8 * 20'000);
  EXPECT_EQ(Total().efforts[0].seconds, 10'000);
  EXPECT_THAT(view_.Damage(), IsEmpty());
}

TEST_F(RunViewTest, NoticesARollbackWhateverTheLedgerGrowsBackTo) {
  for (const int kept : {0, 7, 2501, 2999}) {
    for (const int regrown : {kept, 3000, 3500}) {
      Read(Lines(1, 3000, 1));
      Read(Lines(1, kept, 1) + Lines(kept + 1, regrown, 2, /*era=*/2));

      EXPECT_EQ(Total().steps, regrown);
      EXPECT_EQ(Total().loss.sum, kept + 2 * (regrown - kept));
      EXPECT_THAT(view_.Damage(), IsEmpty());
    }
  }
}

TEST_F(RunViewTest, NoticesARollbackBetweenAnyTwoOfItsReads) {
  for (int reads = 1; reads <= 5; ++reads) {
    Read(Lines(1, 10, 1));
    files_.Put(kLedger, Lines(1, 5000, 1));
    const auto writer = *files_.Open(kLedger, FileSystem::Mode::kAppend);
    int left = reads + 1;  // Opening counts as one.
    files_.Intercept([&](MemoryFileSystem::Operation, const std::string& path) {
      if (path == kLedger && --left == 0) {
        EXPECT_TRUE(writer->Truncate(Lines(1, 20, 1).size()).ok());
        EXPECT_TRUE(writer->Append(AsBytes(Lines(21, 5000, 2, /*era=*/2))).ok());
      }
      return MemoryFileSystem::Fate::kSucceed;
    });
    CatchUp();
    CatchUp();
    files_.Intercept(nullptr);

    ASSERT_LE(left, 0);
    EXPECT_EQ(Total().loss.sum, 20 + 2 * 4980) << reads;
  }
}

TEST_F(RunViewTest, WaitsForTheRestOfALine) {
  const std::string ledger = Lines(1, 3, 1);
  Read(ledger.substr(0, ledger.size() - 9));
  EXPECT_EQ(Total().steps, 2);
  EXPECT_THAT(view_.Damage(), IsEmpty());

  Read(ledger);
  EXPECT_EQ(Total().steps, 3);
}

TEST_F(RunViewTest, NamesDamageAndReadsOn) {
  Read(Lines(1, 4, 1) + "{]\n" + Lines(6, 9, 1));
  EXPECT_THAT(view_.Damage(), ElementsAre("job/steps.jsonl is damaged at line 5: it is not JSON"));
  EXPECT_EQ(Total().steps, 8);

  Read(Lines(1, 4, 1) + Lines(6, 9, 1));
  EXPECT_THAT(view_.Damage(), ElementsAre(HasSubstr("line 5: step 6 follows step 4")));

  Read(Lines(1, 4, 1) + std::string(3 << 20, 'x'));
  EXPECT_THAT(view_.Damage(), ElementsAre(HasSubstr("cannot be read from line 5 on")));

  Read(Lines(1, 9, 1));
  EXPECT_THAT(view_.Damage(), IsEmpty());
}

TEST_F(RunViewTest, ItsDocumentStaysSmallAndKeepsAnOldFault) {
  std::string ledger;
  std::string events = R"({"time":1,"step":0,"kind":"lost","text":"</script>"})"
                       "\n";
  for (int step = 1; step <= 8192; ++step) {
    ledger += Line(step, 1, 1, step % 1024, fmt::format(R"(,"logged":{{"n{}":1}})", step));
    events += fmt::format("{{\"time\":2,\"step\":{},\"kind\":\"checkpoint\"}}\n", step);
  }
  files_.Put("job/events.jsonl", events);
  Read(ledger);

  const std::string text = ViewJson(view_, {});
  EXPECT_LT(text.size(), 1 << 20);
  EXPECT_EQ(text.find('<'), std::string::npos);
  const nlohmann::json document = nlohmann::json::parse(text);
  EXPECT_EQ(document["events"][0]["text"], "</script>");
  EXPECT_EQ(document["eventCount"], 8193);
  EXPECT_EQ(document["notices"][0], "only the first 64 logged names are plotted");
  ASSERT_EQ(document["lanes"]["trainers"].size(), 1024);
  int counted = 0;
  for (const int count : document["lanes"]["trainers"][1023]["counts"]) counted += count;
  EXPECT_EQ(counted, 8);
}

}  // namespace
}  // namespace paceline
