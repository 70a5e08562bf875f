// Tests libpaceline_cuda.so as it is shipped, with CUDA's real runtime inside.
#include <dlfcn.h>

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <numeric>
#include <span>
#include <thread>

#include "trainer/device/cuda/testing.h"
#include "trainer/device/device.h"

namespace paceline::device::cuda {
namespace {

using testing::HasSubstr;
using testing::Not;

// From where this program is, so that both can be carried to a machine with a GPU.
std::string Built(const std::string& path) {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path() / path;
}

std::unique_ptr<Device> OpenReal(int ordinal = 0) {
  void* library = dlopen(Built("lib/libpaceline_cuda.so").c_str(), RTLD_NOW);
  if (library == nullptr) throw std::runtime_error(dlerror());
  return std::unique_ptr<Device>(reinterpret_cast<Open>(dlsym(library, kOpenSymbol))(ordinal));
}

std::string OutputOf(const std::string& command, const std::string& built) {
  // NOLINTNEXTLINE(bugprone-command-processor)
  FILE* pipe = popen((command + " '" + Built(built) + "'").c_str(), "r");
  std::string output;
  for (int c = 0; (c = std::fgetc(pipe)) != EOF;) output += static_cast<char>(c);
  EXPECT_EQ(pclose(pipe), 0) << command;
  return output;
}

std::string RefusalWithDriver(const char* driver) {
  if (dlopen(driver, RTLD_NOW) == nullptr) return dlerror();
  return FailureOf([] { OpenReal(); });
}

TEST(CudaLibraryTest, ExportsOneSymbol) {
  EXPECT_EQ(OutputOf("nm --dynamic --defined-only --just-symbols", "lib/libpaceline_cuda.so"),
            std::string(kOpenSymbol) + "\n");
}

TEST(CudaLibraryTest, NothingNeedsALibraryOfNvidiasToLoad) {
  for (const char* built : {"lib/libpaceline_cuda.so", "lib/libpaceline.so", "bin/paceline"}) {
    const std::string needs = OutputOf("ldd", built);
    EXPECT_THAT(needs, HasSubstr("libc.so"));
    // Of the names that begin like CUDA's, only libcurl is not NVIDIA's.
    EXPECT_THAT(needs,
                Not(testing::ContainsRegex("libcu([^r]|r[^l])|libnccl|libnv|libpaceline_cuda")));
  }
}

TEST(CudaLibraryTest, SaysThatThereIsNoDriver) {
  if (dlopen("libcuda.so.1", RTLD_LAZY) != nullptr) GTEST_SKIP() << "this machine has a driver";
  EXPECT_THAT(FailureOf([] { OpenReal(); }), HasSubstr("there is no NVIDIA driver"));
}

TEST(CudaLibraryTest, GivesBothVersionsIfTheDriverIsOld) {
  ExpectInNewProcess([] { return RefusalWithDriver(OLD_DRIVER); },
                     "too old: it supports CUDA 11.4, and Paceline was built with CUDA " TOOLKIT);
}

TEST(CudaLibraryTest, RecognizesTheToolkitsStub) {
  if (*STUB_DRIVER == '\0') GTEST_SKIP() << "NOT TESTED: the toolkit has no stub of libcuda";
  ExpectInNewProcess([] { return RefusalWithDriver(STUB_DRIVER); }, "toolkit's stub");
}

class GpuDeviceTest : public testing::Test {
 protected:
  static constexpr uint32_t kCount = 1 << 22;
  static constexpr size_t kBytes = kCount * sizeof(float);

  void SetUp() override {
    const std::string obstacle = FailureOf([this] { device_ = OpenReal(); });
    if (device_ != nullptr) return;
    const char* required = std::getenv("PACELINE_REQUIRE_GPU");
    ASSERT_FALSE(required != nullptr && std::string(required) == "1") << obstacle;
    GTEST_SKIP() << "NOT TESTED: " << obstacle;
  }

  static std::span<float> Floats(const Memory& memory) {
    return {static_cast<float*>(memory.get()), kCount};
  }

  // Sends numbers up on one stream and, with their first half zeroed, down on another.
  void ExpectRoundTrip(Stream up, Stream down, Transport* transport = nullptr) {
    const Memory sent = device_->AllocatePinned(kBytes, "a test");
    const Memory received = device_->AllocatePinned(kBytes, "a test");
    const Memory there = device_->Allocate(kBytes, "a test");
    const Memory moved = device_->Allocate(kBytes, "a test");
    std::iota(Floats(sent).begin(), Floats(sent).end(), 0.0F);
    const auto event = device_->MakeEvent();
    EXPECT_TRUE(event->Happened());

    device_->Copy(there.get(), sent.get(), kBytes, up);
    device_->Zero(there.get(), kBytes / 2, up);
    if (transport != nullptr) {
      transport->AllReduce(Floats(there).data(), kCount, up);
      Until([&] { return transport->Poll(); });
    }
    event->Record(up);
    event->HoldUp(down);
    device_->Run(kernels::gpu::Move{{{{there.get(), moved.get(), kCount}}}, 1}, down);
    device_->Copy(received.get(), moved.get(), kBytes, down);
    event->Record(down);
    event->Wait();

    EXPECT_TRUE(event->Happened());
    std::ranges::fill(Floats(sent).first(kCount / 2), 0.0F);
    EXPECT_TRUE(std::ranges::equal(Floats(received), Floats(sent)));
  }

  std::unique_ptr<Device> device_;
};

TEST_F(GpuDeviceTest, OrdersWorkAcrossStreams) {
  ExpectRoundTrip(device_->MakeStream(), device_->MakeStream());
  ExpectRoundTrip(Stream::kDefault, device_->MakeStream());
}

TEST_F(GpuDeviceTest, LeavesANewThreadWithoutAContext) {
  std::thread([this] {
    ExpectRoundTrip(device_->MakeStream(), Stream::kDefault);
    const auto get_current = reinterpret_cast<int (*)(void**)>(
        dlsym(dlopen("libcuda.so.1", RTLD_LAZY), "cuCtxGetCurrent"));
    void* context = this;
    EXPECT_EQ(get_current(&context), 0);
    EXPECT_EQ(context, nullptr);
  }).join();
}

TEST_F(GpuDeviceTest, SaysThatItIsOutOfMemoryAndGoesOn) {
  EXPECT_THAT(FailureOf([this] { device_->Allocate(size_t{1} << 42, "a test"); }),
              HasSubstr("out of memory for a test: 4096.0 GiB wanted"));
  ExpectRoundTrip(Stream::kDefault, Stream::kDefault);
}

TEST_F(GpuDeviceTest, RefusesAnOrdinalPastTheCount) {
  EXPECT_THAT(FailureOf([] { OpenReal(1000); }), HasSubstr("there is no GPU 1000"));
}

TEST_F(GpuDeviceTest, AbortsAStartThatLacksARankAndThenReducesAlone) {
  auto transport = device_->Connect(device_->MakeAddress(), 0, 2);
  EXPECT_FALSE(transport->Poll());
  transport.reset();
  transport = device_->Connect(device_->MakeAddress(), 0, 1);
  Until([&] { return transport->Poll(); });
  ExpectRoundTrip(device_->MakeStream(), device_->MakeStream(), transport.get());
}

}  // namespace
}  // namespace paceline::device::cuda
