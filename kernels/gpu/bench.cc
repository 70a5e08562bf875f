// paceline-gpu-bench: prints each kernel's share of the first GPU's memory bandwidth.
//
// Exits with 0 if Sum and Squares reach their target, 1 if it does not or something fails, and 2
// with no GPU.
#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <numeric>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

#include "kernels/gpu/launches.h"
#include "kernels/gpu/on_device.h"

namespace paceline::kernels::gpu {
namespace {

constexpr double kTarget = 0.85;
constexpr uint32_t kBlockFloats = 4096;
constexpr uint32_t kMostTerms = 16;

void Check(cudaError_t error, const std::string& doing) {
  if (error != cudaSuccess) throw std::runtime_error(doing + ": " + cudaGetErrorString(error));
}

// For destructors, which cannot throw.
void Warn(cudaError_t error) {
  if (error != cudaSuccess) std::fprintf(stderr, "cleaning up: %s\n", cudaGetErrorString(error));
}

double Attribute(cudaDeviceAttr attribute) {
  int value = 0;
  Check(cudaDeviceGetAttribute(&value, attribute, 0), "asking about the GPU");
  return value;
}

// In bytes a second. Memory transfers twice a clock, whose rate is in kHz.
double PeakBandwidth() {
  const double peak = 2 * Attribute(cudaDevAttrMemoryClockRate) * 1e3 *
                      Attribute(cudaDevAttrGlobalMemoryBusWidth) / 8;
  if (peak <= 0) throw std::runtime_error("the GPU does not tell its memory's clock and width");
  return peak;
}

// The median of several runs. Each is a few launches, so that the GPU never waits for the next.
double SecondsOf(const auto& queue) {
  constexpr int kLaunches = 5;
  const auto make_event = [] {
    cudaEvent_t event = nullptr;
    Check(cudaEventCreate(&event), "making an event");
    return std::shared_ptr<CUevent_st>(event, [](cudaEvent_t e) { Warn(cudaEventDestroy(e)); });
  };
  const auto start = make_event();
  const auto stop = make_event();
  std::vector<float> milliseconds(9);
  for (float& run : milliseconds) {
    Check(queue(), "launching");
    Check(cudaEventRecord(start.get(), nullptr), "recording an event");
    for (int i = 0; i < kLaunches; ++i) Check(queue(), "launching");
    Check(cudaEventRecord(stop.get(), nullptr), "recording an event");
    Check(cudaEventSynchronize(stop.get()), "running");
    Check(cudaEventElapsedTime(&run, start.get(), stop.get()), "reading the time");
  }
  std::ranges::sort(milliseconds);
  return milliseconds[milliseconds.size() / 2] / 1e3 / kLaunches;
}

class Bench {
 public:
  // Each array has this many floats.
  explicit Bench(uint64_t floats)
      : floats_(floats),
        in_(Allocate<float>(kMostTerms * floats + kMostTerms)),
        out_(Allocate<float>(floats)) {
    // Random, since a GPU draws less power on constant data, and may run faster.
    std::vector<float> values(floats);
    std::ranges::generate(values, [&] { return std::normal_distribution<float>()(random_); });
    for (uint32_t k = 0; k < kMostTerms; ++k) Upload(values, in_ + k * floats);
  }

  // Returns whether Sum and Squares reached their target.
  bool Run() {
    std::printf("%-32s %8s %8s %8s\n", "kernel", "ms", "GB/s", "of peak");
    Report("cudaMemcpy, for comparison", 8.0 * floats_, SecondsOf([&] {
             return cudaMemcpyAsync(out_, in_, 4 * floats_, cudaMemcpyDeviceToDevice, nullptr);
           }));
    const double least = std::min(
        {TimeSum(2, 0), TimeSum(4, 0), TimeSum(8, 0), TimeSum(kMostTerms, 0), TimeSquares()});
    TimeSum(4, 1);
    TimeMove("fp32 to fp32", Format::kF32, Format::kF32);
    TimeMove("fp32 to fp16", Format::kF32, Format::kF16);
    TimeMove("fp32 to bf16", Format::kF32, Format::kBf16);
    TimeMove("fp16 to fp32", Format::kF16, Format::kF32);
    TimeMove("bf16 to fp32", Format::kBf16, Format::kF32);
    TimeRows();
    const bool reached = least >= kTarget;
    std::printf("Aligned sums and squares: at least %.1f%% of peak. The target of %.0f%% is %s.\n",
                100 * least, 100 * kTarget, reached ? "met" : "MISSED");
    return reached;
  }

 private:
  template <typename T>
  T* Allocate(uint64_t count) {
    void* memory = nullptr;
    Check(cudaMalloc(&memory, count * sizeof(T)), "allocating the GPU's memory");
    allocations_.emplace_back(memory, [](void* m) { Warn(cudaFree(m)); });
    return static_cast<T*>(memory);
  }

  template <typename T>
  const T* Upload(const std::vector<T>& values, T* to = nullptr) {
    if (to == nullptr) to = Allocate<T>(values.size());
    Check(cudaMemcpy(to, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice),
          "copying to the GPU");
    return to;
  }

  const Segment* WholeBlocks(uint64_t count) {
    std::vector<Segment> segments(count);
    for (uint64_t i = 0; i < count; ++i) segments[i] = {i * kBlockFloats, kBlockFloats};
    return Upload(segments);
  }

  // These return the share of the peak. Only the bytes of floats count, not those of indices.
  double Report(const std::string& name, double bytes, double seconds) const {
    const double share = bytes / seconds / peak_;
    std::printf("%-32s %8.3f %8.0f %7.1f%%\n", name.c_str(), seconds * 1e3, bytes / seconds / 1e9,
                100 * share);
    return share;
  }

  double Time(const std::string& name, double bytes, const Launch& launch) const {
    return Report(name, bytes, SecondsOf([&] { return RunOnDevice(launch, nullptr); }));
  }

  double TimeSum(uint32_t count, uint32_t skew) {
    std::vector<Term> terms(count);
    for (uint32_t k = 0; k < count; ++k) terms[k] = {k, {in_ + k * (floats_ + skew)}};
    const uint64_t blocks = floats_ / kBlockFloats;
    const float* factors = Upload(std::vector<float>(count, 32));
    return Time(
        "Sum, " + std::to_string(count) + (skew == 0 ? " terms" : " misaligned terms"),
        4.0 * floats_ * (count + 1),
        Sum{WholeBlocks(blocks), blocks, Upload(terms), count, factors, 0.01F, {out_}, count - 1});
  }

  double TimeSquares() {
    const uint64_t blocks = floats_ / kBlockFloats;
    return Time("Squares", 4.0 * floats_,
                Squares{WholeBlocks(blocks), blocks, {in_}, Allocate<double>(blocks)});
  }

  void TimeMove(const std::string& name, Format from, Format to) {
    const auto bytes = [](Format format) { return format == Format::kF32 ? 4U : 2U; };
    Move move = {.piece_count = 64, .from = from, .to = to};
    const uint64_t each = floats_ / move.piece_count;
    for (uint32_t i = 0; i < move.piece_count; ++i) {
      move.pieces[i] = {in_ + i * each, out_ + i * each, each};
    }
    Time("Move, " + name, floats_ * (bytes(from) + bytes(to)), move);
  }

  // Each row is read once, in random order, so that no cache helps.
  void TimeRows() {
    constexpr uint64_t kWidth = 64;
    constexpr uint32_t kRepeats = 4;
    const uint64_t count = floats_ / kWidth;
    std::vector<uint32_t> order(kRepeats * count);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::shuffle(order, random_);
    std::vector<uint32_t> starts(count + 1);
    for (uint32_t i = 0; i <= count; ++i) starts[i] = i * kRepeats;
    const uint32_t* places = Upload(order);
    Time("GatherRows, 64 wide", 8.0 * floats_, GatherRows{in_, places, count, kWidth, out_});
    Time("SumRows, 64 wide, 4 to a sum", 4.0 * floats_ * (kRepeats + 1),
         SumRows{in_, places, Upload(starts), count, kWidth, out_});
  }

  std::vector<std::shared_ptr<void>> allocations_;
  std::mt19937 random_;
  double peak_ = PeakBandwidth();
  uint64_t floats_;
  float* in_;
  float* out_;
};

// 512 MiB an array, which is ten times an H100's cache, or less if the arrays would not fit.
uint64_t FloatsPerArray() {
  size_t free = 0;
  size_t total = 0;
  Check(cudaMemGetInfo(&free, &total), "asking about the GPU's memory");
  uint64_t bytes = uint64_t{512} << 20;
  while (bytes * (kMostTerms + 2) > free) bytes /= 2;
  if (bytes < 3 * Attribute(cudaDevAttrL2CacheSize)) {
    throw std::runtime_error(
        "too little of the GPU's memory is free to measure beyond its cache. "
        "Stop the programs that use it");
  }
  return bytes / sizeof(float);
}

int Main() {
  if (const cudaError_t error = cudaSetDevice(0); error != cudaSuccess) {
    std::fprintf(stderr,
                 "There is no GPU that can be used, so nothing was measured. This needs an NVIDIA "
                 "GPU, and a driver for CUDA %d. CUDA says: %s\n",
                 CUDART_VERSION / 1000, cudaGetErrorString(error));
    return 2;
  }
  cudaDeviceProp device = {};
  Check(cudaGetDeviceProperties(&device, 0), "asking about the GPU");
  const uint64_t floats = FloatsPerArray();
  std::printf("%s: a peak of %.0f GB/s, %d MiB of cache, arrays of %.0f MiB\n", device.name,
              PeakBandwidth() / 1e9, device.l2CacheSize >> 20, 4.0 * floats / (1 << 20));
  return Bench(floats).Run() ? 0 : 1;
}

}  // namespace
}  // namespace paceline::kernels::gpu

int main() {
  try {
    return paceline::kernels::gpu::Main();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "paceline-gpu-bench: %s\n", error.what());
    return 1;
  }
}
