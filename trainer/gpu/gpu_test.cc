// Staging and packing, on the stand-in device with pauses in its streams, and on a GPU.
#include <gmock/gmock.h>
#include <unistd.h>

#include <array>
#include <bit>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <numeric>
#include <random>
#include <stdexcept>

#include "trainer/gpu/gradients.h"
#include "trainer/gpu/library.h"
#include "trainer/gpu/pinned_weights.h"
#include "trainer/gpu/sketcher.h"
#include "trainer/gpu/staging.h"

namespace paceline::trainer {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr float kUnwritten = -1;
constexpr uint32_t kMostArrays = 2;
constexpr paceline_outcome kCounts{.weight = 1};

std::vector<float> Ramp(size_t count, float first) {
  std::vector<float> values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

class DeviceTest : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    setenv("PACELINE_STAND_IN_DELAYS", "1", /*replace=*/0);
    const auto tests = std::filesystem::read_symlink("/proc/self/exe").parent_path();
    const bool gpu = GetParam() == "Gpu";
    try {
      device_ = OpenDevice(
          tests / "../lib" / (gpu ? "libpaceline_cuda.so" : "libpaceline_stand_in.so"), 0);
    } catch (const std::runtime_error& error) {
      if (!gpu || std::getenv("PACELINE_REQUIRE_GPU") != nullptr) throw;
      GTEST_SKIP() << "NOT TESTED: " << error.what();
    }
    staging_ = std::make_unique<Staging>(*device_);
    stream_ = device_->MakeStream();
  }

  // It is still on its way when this returns.
  const float* OnDevice(const std::vector<float>& values) {
    const size_t bytes = values.size() * sizeof(float);
    void* memory = memories_.emplace_back(device_->Allocate(bytes + 1, "a test")).get();
    staging_->Upload(memory, values.data(), bytes, stream_);
    return static_cast<const float*>(memory);
  }

  std::vector<float> OnHost(const float* values, size_t count) {
    std::vector<float> copy(count);
    staging_->Download(copy.data(), values, count * sizeof(float), stream_);
    return copy;
  }

  void Declare(std::vector<Gradients::Parameter> parameters) {
    const auto offer = [this](Range run) {
      offers_.push_back(run);
      offered_.insert(offered_.end(), &output_[run.begin], &output_[run.end - 1] + 1);
    };
    gradients_ = std::make_unique<Gradients>(*device_, std::move(parameters), kMostArrays, offer);
  }

  void Begin(uint64_t step, uint32_t micro_batch = 0) {
    output_.assign(1 << 14, kUnwritten);
    offers_.clear();
    offered_.clear();
    gradients_->Begin(
        {.micro_batch = micro_batch, .step = step, .output = output_.data(), .offer = 1});
  }

  void Pack(uint32_t tensor, const std::vector<float>& values) {
    const paceline_gpu_gradient gradient{tensor, PACELINE_F32, OnDevice(values)};
    gradients_->Pack({&gradient, 1}, stream_);
  }

  [[nodiscard]] std::vector<float> Output(Range range) const {
    return {&output_[range.begin], &output_[range.end]};
  }

  std::unique_ptr<device::Device> device_;
  std::vector<device::Memory> memories_;
  std::unique_ptr<Staging> staging_;
  std::vector<float> output_;
  std::unique_ptr<Gradients> gradients_;
  device::Stream stream_{};
  std::vector<Range> offers_;
  std::vector<float> offered_;  // As they were then.
};

TEST_P(DeviceTest, StagingCarriesAnySizeThereAndBack) {
  constexpr size_t kPiece = Staging::kPieceBytes / sizeof(float);
  for (const size_t count : {size_t{0}, size_t{1}, kPiece - 1, kPiece, 4 * kPiece + 3, size_t{7}}) {
    const std::vector<float> values = Ramp(count, static_cast<float>(count % 11));
    EXPECT_TRUE(OnHost(OnDevice(values), count) == values) << count << " floats";
  }
}

TEST_P(DeviceTest, ManyTensorsInAnyOrderArriveWholeAndAreOfferedOnce) {
  std::vector<Gradients::Parameter> parameters;
  std::vector<uint32_t> order(3 * kernels::gpu::Move::kMaxPieces);
  std::iota(order.begin(), order.end(), 0);
  parameters.reserve(order.size());
  for (const uint64_t i : order) parameters.push_back({"t", Range{48 * i, 48 * i + i % 49}});
  Declare(parameters);

  std::mt19937 random(1);
  for (uint64_t step = 1; step <= 3; ++step) {
    Begin(step);
    const auto values = [&](uint32_t i) {
      return Ramp(i % 49, static_cast<float>(100 * i + step));
    };
    std::ranges::shuffle(order, random);
    std::vector<paceline_gpu_gradient> given;
    given.reserve(order.size());
    for (const uint32_t i : order) given.push_back({i, PACELINE_F32, OnDevice(values(i))});
    gradients_->Pack(std::span(given).first(5), stream_);
    gradients_->Pack(std::span(given).subspan(5), stream_);
    gradients_->Pack(given, stream_);
    EXPECT_FALSE(gradients_->Finish(kCounts));

    for (const uint32_t i : order) {
      const Range place{48 * uint64_t{i}, 48 * uint64_t{i} + i % 49};
      EXPECT_EQ(Output(place), values(i));
      const auto overlaps = [&](Range run) { return !run.Intersect(place).empty(); };
      EXPECT_EQ(std::ranges::count_if(offers_, overlaps), place.empty() ? 0 : 1);
    }
  }
}

TEST_P(DeviceTest, ABufferBetweenTwoParametersIsLeftAlone) {
  Declare({{"a", Range{0, 16}}, {"buffer"}, {"b", Range{32, 35}}});
  Begin(1);
  const std::array<paceline_gpu_gradient, 2> both = {
      {{0, PACELINE_F32, OnDevice(Ramp(16, 0))}, {2, PACELINE_F32, OnDevice(Ramp(3, 0))}}};
  gradients_->Pack(both, stream_);
  gradients_->Finish(kCounts);
  EXPECT_EQ(Output({16, 32}), std::vector(16, kUnwritten));
  EXPECT_THROW(Pack(1, {0}), std::invalid_argument);
}

TEST_P(DeviceTest, AGradientThatChangesAfterItHasLeftIsSentAgainAndRetracted) {
  Declare({{"a", Range{0, 3}}, {"b", Range{16, 18}}});
  Begin(1);
  Pack(0, {1, 2, 0.0F});
  Pack(1, {4, 5});
  Pack(0, {1, 2, -0.0F});
  EXPECT_TRUE(gradients_->Finish(kCounts));
  EXPECT_EQ(std::bit_cast<uint32_t>(offered_[2]), 0);
  EXPECT_EQ(std::bit_cast<uint32_t>(output_[2]), 1U << 31);
  EXPECT_THAT(Output({16, 18}), ElementsAre(4, 5));

  Begin(2);
  Pack(0, {7, 8, 9});
  Pack(0, {7, 8, 9});
  EXPECT_FALSE(gradients_->Finish(kCounts));
}

TEST_P(DeviceTest, HalfPrecisionGradientsAreWidened) {
  Declare({{"half", Range{0, 2}}, {"brain", Range{16, 18}}});
  Begin(1);
  const std::array<paceline_gpu_gradient, 2> both = {
      {{0, PACELINE_F16, OnDevice({std::bit_cast<float>(0xc000'3c00U)})},
       {1, PACELINE_BF16, OnDevice({std::bit_cast<float>(0x4040'3f00U)})}}};
  gradients_->Pack(both, stream_);
  gradients_->Finish(kCounts);
  EXPECT_THAT(Output({0, 2}), ElementsAre(1, -2));
  EXPECT_THAT(Output({16, 18}), ElementsAre(0.5, 3));
}

TEST_P(DeviceTest, ResidentGradientsStayOnTheDeviceForTheirStep) {
  Declare({{"weight", Range{0, 2}, /*resident=*/true}});
  for (const uint32_t micro_batch : {4, 1}) {
    Begin(7, micro_batch);
    Pack(0, Ramp(2, static_cast<float>(micro_batch)));
    gradients_->Finish(kCounts);
    EXPECT_THAT(Output({0, 2}), ElementsAre(kUnwritten, kUnwritten));
  }
  EXPECT_THAT(OnHost(gradients_->Find(7, 4), 2), ElementsAre(4, 5));
  EXPECT_THAT(OnHost(gradients_->Find(7, 1), 2), ElementsAre(1, 2));
  EXPECT_EQ(gradients_->Find(7, 0), nullptr);

  Begin(8, 4);
  EXPECT_EQ(gradients_->Find(7, 4), nullptr);
  EXPECT_THAT([&] { gradients_->Finish(kCounts); },
              ThrowsMessage<std::logic_error>(HasSubstr("weight was neither packed nor")));
}

TEST_P(DeviceTest, MoreGradientsThanTheDeviceHasRoomForAreFoldedAllTheSame) {
  const std::array<Range, 1> weight = {Range{0, 2}};
  Declare({{"weight", weight[0], /*resident=*/true}});
  device::Collective collective(*device_, weight);
  for (const uint32_t micro_batch : {9, 11, 4, 5, 6, 7}) {
    Begin(1, micro_batch);
    Pack(0, Ramp(2, static_cast<float>(micro_batch)));
    gradients_->Finish({.weight = micro_batch == 7 ? 2.0 : 1.0});
    if (micro_batch == 5) gradients_->Fold(1, collective);
  }
  gradients_->Fold(3, collective);
  EXPECT_EQ(gradients_->Find(1, 7), gradients_->Find(1, 4));
  EXPECT_THAT(OnHost(gradients_->Find(1, 4), 2), ElementsAre(4 + 5 + 6 + 2 * 7, 5 + 6 + 7 + 2 * 8));
  EXPECT_THAT(OnHost(gradients_->Find(1, 11), 2), ElementsAre(11, 12));
}

TEST_P(DeviceTest, AThawedGradientArrivesThoughItsRoomIsNotPinned) {
  Declare({{"a", Range{0, 16}}, {.name = "b", .place = Range{16, 18}, .frozen = true}});
  Begin(1);
  const std::array<paceline_gpu_gradient, 2> both = {
      {{0, PACELINE_F32, OnDevice(Ramp(16, 0))}, {1, PACELINE_F32, OnDevice(Ramp(2, 16))}}};
  gradients_->Pack(both, stream_);
  gradients_->Finish(kCounts);
  EXPECT_EQ(Output({0, 18}), Ramp(18, 0));
}

TEST_P(DeviceTest, AGradientThatChangesUnderAnEarlyReductionIsRetracted) {
  const std::array<Range, 1> weight = {Range{0, 2}};
  Declare({{"weight", weight[0], /*resident=*/true}});
  device::ReadyBuckets ready(*device_, device::Blocks(weight), device::Buckets(1, 2));
  for (const float second : {2, 3}) {
    Begin(static_cast<uint64_t>(second));
    Pack(0, {0, 0});
    Pack(0, {1, 2});
    ready.Begin({});
    EXPECT_FALSE(ready.HoldUp(0, stream_));
    gradients_->ShareWith(ready);
    EXPECT_TRUE(ready.HoldUp(0, stream_));
    Pack(0, {1, second});
    EXPECT_EQ(gradients_->Finish(kCounts), second != 2);
    EXPECT_THAT(OnHost(gradients_->flat(), 2), ElementsAre(1, second));
  }
}

TEST_P(DeviceTest, WeightsAreReadInPlaceFromTheirSecondUploadOnInWhicheverBufferIsMapped) {
  constexpr size_t kFloats = 2048;
  constexpr size_t kBytes = kFloats * sizeof(float);
  std::array<PayloadBuffer, 3> buffers;
  const std::vector<float> view(2 * kFloats);
  auto* on_device = const_cast<float*>(OnDevice(view));
  PinnedWeights weights(*device_);
  const auto map = [&](size_t buffer, size_t chunk, float first) {
    std::memcpy(buffers.at(buffer).Reserve(kBytes), Ramp(kFloats, first).data(), kBytes);
    weights.OnMapping(&view[chunk * kFloats],
                      {.memory = Fd(dup(buffers[buffer].fd())), .bytes = kBytes});
  };
  const auto upload = [&] { return weights.Upload(on_device, &view[1], 2 * kBytes - 4, stream_); };

  map(0, 0, 0);
  map(1, 1, kFloats);
  EXPECT_EQ(upload(), 0);
  EXPECT_EQ(upload(), kBytes - 4);
  EXPECT_EQ(upload(), 2 * kBytes - 4);
  EXPECT_EQ(OnHost(on_device, 2 * kFloats - 1), Ramp(2 * kFloats - 1, 1));

  map(2, 0, 0);
  EXPECT_EQ(upload(), 0);
  map(0, 0, 7);
  EXPECT_EQ(upload(), 2 * kBytes - 4);
  EXPECT_EQ(OnHost(on_device, kFloats - 1), Ramp(kFloats - 1, 8));
}

TEST_P(DeviceTest, AFingerprintSeesAnyBitButAZerosSignAndMeasuresDistances) {
  const std::array<Range, 3> tensors = {Range{1, 30002}, Range{}, Range{30016, 30023}};
  Sketcher sketcher(*device_, tensors);
  const auto fingerprint = [&](const std::vector<float>& values, const uint8_t* absent = nullptr) {
    Fingerprinter fingerprinter(tensors.size(), 1);
    const float* flat = OnDevice(values);
    OnHost(flat, 1);
    sketcher.Add(flat, absent, fingerprinter);
    return fingerprinter;
  };
  std::mt19937 random(1);
  std::vector<float> values(30023);
  for (float& value : values) value = std::normal_distribution<float>()(random);
  values[5] = 0;
  const Fingerprinter first = fingerprint(values);
  double squares = 0;
  for (const Range tensor : tensors) {
    for (uint64_t i = tensor.begin; i < tensor.end; ++i) squares += double{values[i]} * values[i];
  }
  EXPECT_NEAR(first.squares(), squares, 1e-9 * squares);

  for (const size_t place : {0, 1, 4095, 4096, 30001, 30002, 30022}) {
    std::vector<float> changed = values;
    changed[5] = -0.0F;
    changed[place] = std::nextafter(changed[place], INFINITY);
    EXPECT_EQ(fingerprint(changed).checksum() == first.checksum(), place == 0 || place == 30002);
  }
  const std::array<uint8_t, 3> absent = {1, 0, 0};
  EXPECT_LT(fingerprint(values, absent.data()).squares(), 100);

  for (float& value : values) value += 0.01F;
  const Fingerprinter moved = fingerprint(values);
  double distance = 0;
  for (size_t i = 0; i < Fingerprinter::kProjections; ++i) {
    distance += std::pow(moved.projections()[i] - first.projections()[i], 2);
  }
  const double actual = 0.01 * std::sqrt(30008);
  EXPECT_THAT(std::sqrt(distance),
              testing::AllOf(testing::Gt(actual / 2), testing::Lt(actual * 2)));
}

INSTANTIATE_TEST_SUITE_P(, DeviceTest, testing::Values("StandIn", "Gpu"),
                         [](const auto& info) { return info.param; });

}  // namespace
}  // namespace paceline::trainer
