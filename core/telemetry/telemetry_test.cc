#include <gmock/gmock.h>

#include <cmath>
#include <map>
#include <random>

#include "core/model/logged.h"
#include "core/runtime/meter.h"
#include "core/testing/heap.h"
#include "proto/insight.pb.h"

namespace paceline {
namespace {

using namespace std::chrono_literals;
using testing::DoubleNear;
using testing::ElementsAre;
using testing::Pair;
using testing::Pointwise;
using testing::UnorderedElementsAre;

class MeterTest : public testing::Test {
 protected:
  MeterTest() {
    pb::Plan plan;
    plan.mutable_spec()->mutable_profile()->add_steps(7);
    meter_.tracer().Follow(plan);
    meter_.AddLane();
  }

  std::vector<double> Seconds() const {
    pb::Readings readings;
    meter_.Describe(readings);
    return {readings.phase_seconds().begin(), readings.phase_seconds().end()};
  }

  // Of the first lane in the recording that is over, in seconds, without those that took none.
  std::vector<std::pair<std::string_view, double>> Traced() {
    auto recording = meter_.tracer().Take(meter_.oldest_open());
    std::vector<std::pair<std::string_view, double>> traced;
    if (!recording) return traced;
    std::vector<Span>& spans = recording->lanes.at(0).spans;
    std::ranges::sort(spans, {}, &Span::begin);
    for (const auto& [activity, begin, end] : spans) {
      if (begin == end) continue;
      traced.emplace_back(kPhaseNames[static_cast<size_t>(activity.phase)], ToSeconds(end - begin));
    }
    return traced;
  }

  Heap env_;
  Meter& meter_ = env_.meter();
};

TEST_F(MeterTest, TakesDataFromTheStartOfATaskThatALookupInterrupts) {
  meter_.OnStep(Step{6});
  env_.Wait(1s);
  meter_.SetTask(0, {Phase::kCompute, Step{7}, MicroBatch{}});
  env_.Wait(5s);
  meter_.SetTask(0, {Phase::kPull, Step{7}, MicroBatch{}});
  env_.Wait(4s);
  meter_.SetTask(0, {Phase::kCompute, Step{7}, MicroBatch{}});
  env_.Wait(6s);
  meter_.EndTask(0, 2s);
  EXPECT_THAT(Traced(), ElementsAre());

  meter_.OnStep(Step{7});
  EXPECT_THAT(Traced(), ElementsAre(Pair("wait", 1), Pair("data", 2), Pair("compute", 3),
                                    Pair("pull", 4), Pair("compute", 6)));
  EXPECT_THAT(Seconds(), ElementsAre(2, 9, 0, 1, 0, 4));
}

TEST_F(MeterTest, KeepsAStepOpenUntilItsWeightsHaveLeft) {
  meter_.OnStep(Step{6});
  Meter::Hold sending = meter_.Enter(Phase::kPull);
  meter_.OnStep(Step{7});
  env_.Wait(3s);
  EXPECT_THAT(Traced(), ElementsAre());
  sending.reset();
  EXPECT_THAT(Traced(), ElementsAre(Pair("pull", 3)));
}

TEST_F(MeterTest, TracesAStepAfreshWhenItIsTakenAgain) {
  meter_.OnStep(Step{6});
  env_.Wait(1s);
  meter_.OnStep(Step{7});
  EXPECT_THAT(Traced(), ElementsAre(Pair("wait", 1)));

  meter_.GoBackTo(Step{5});
  for (const uint64_t step : {5, 6, 7}) {
    env_.Wait(2s);
    meter_.OnStep(Step{step});
  }
  EXPECT_THAT(Traced(), ElementsAre(Pair("wait", 2)));
}

TEST_F(MeterTest, AgreesWithAskingEveryLaneEachSecond) {
  constexpr size_t kLanes = 3;
  for (size_t lane = 1; lane < kLanes; ++lane) meter_.AddLane();
  std::mt19937 random(1);
  std::map<Phase, Meter::Hold> holds;
  std::array<bool, kLanes> computing{};
  std::vector<double> expected(kPhaseNames.size());
  for (uint64_t second = 0; second < 2000; ++second) {
    const Phase phase = std::array{Phase::kPush, Phase::kApply, Phase::kPull}[random() % 3];
    if (holds.erase(phase) == 0) holds[phase] = meter_.Enter(phase);
    const size_t lane = random() % kLanes;
    computing[lane] = !computing[lane];
    computing[lane] ? meter_.SetTask(lane, {Phase::kCompute, Step{second}}) : meter_.EndTask(lane);
    meter_.OnStep(Step{second / 3});

    env_.Wait(1s);
    const Phase idle = holds.contains(Phase::kApply)  ? Phase::kApply
                       : holds.contains(Phase::kPush) ? Phase::kPush
                       : holds.contains(Phase::kPull) ? Phase::kPull
                                                      : Phase::kWait;
    for (const bool busy : computing) {
      expected[static_cast<size_t>(busy ? Phase::kCompute : idle)] += 1.0 / kLanes;
    }
  }
  meter_.Cut();
  EXPECT_THAT(Seconds(), Pointwise(DoubleNear(1e-6), expected));
}

Logged LoggedOf(const std::map<std::string, double>& values) {
  return {values.begin(), values.end()};
}

TEST(NameCap, KeepsTheLossAndTheFirstNamesForGood) {
  NameCap cap(2);
  Logged first = LoggedOf({{"m", 1}, {std::string(kMaxLoggedNameBytes + 1, 'a'), 2}});
  EXPECT_FALSE(cap.Apply(first));
  Logged second = LoggedOf({{"z", 1}, {"b", 2}, {"c", 3}, {"loss", 4}, {"m", 5}});
  EXPECT_FALSE(cap.Apply(second));
  EXPECT_THAT(second, UnorderedElementsAre(Pair("b", 2), Pair("loss", 4), Pair("m", 5)));
  EXPECT_TRUE(cap.Apply(second));
}

TEST(LoggedMeans, WeighsEachNameByThoseThatLoggedIt) {
  LoggedMeans means;
  means.Add(LoggedOf({{"loss", 1}, {"accuracy", 0.5}}), 1);
  means.Add(LoggedOf({{"loss", 5}}), 3);
  means.Add(LoggedOf({{"loss", NAN}, {"accuracy", NAN}}), 0);
  pb::StepRecord record;
  means.WriteTo(record);
  EXPECT_EQ(record.loss(), 4);
  EXPECT_FALSE(record.has_nonfinite_loss());
  EXPECT_THAT(record.logged(), ElementsAre(Pair("accuracy", 0.5)));
}

TEST(LoggedMeans, TellsALossThatIsNotFiniteFromNone) {
  pb::StepRecord unlogged;
  LoggedMeans means;
  means.WriteTo(unlogged);
  pb::StepRecord diverged;
  means.Add(LoggedOf({{"loss", NAN}}), 1);
  means.WriteTo(diverged);
  EXPECT_TRUE(std::isnan(unlogged.loss()) && std::isnan(diverged.loss()));
  EXPECT_FALSE(unlogged.nonfinite_loss());
  EXPECT_TRUE(diverged.nonfinite_loss());
}

}  // namespace
}  // namespace paceline
