// The Device of libpaceline_cuda.so, and the one function that the library exports.
#include <algorithm>
#include <array>
#include <cstdio>
#include <fstream>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "kernels/gpu/on_device.h"
#include "trainer/device/cuda/infiniband.h"
#include "trainer/device/cuda/nccl_library.h"
#include "trainer/device/cuda/nccl_transport.h"
#include "trainer/device/cuda/runtime.h"
#include "trainer/device/device.h"

namespace paceline::device::cuda {
namespace {

std::string Size(size_t bytes) {
  const double mebibytes = static_cast<double>(bytes) / (1 << 20);
  std::array<char, 32> text{};
  if (mebibytes < 1) return std::to_string(bytes) + " bytes";
  if (mebibytes < 1024) {
    std::snprintf(text.data(), text.size(), "%.1f MiB", mebibytes);
  } else {
    std::snprintf(text.data(), text.size(), "%.1f GiB", mebibytes / 1024);
  }
  return text.data();
}

std::string FreeOnHost() {
  std::ifstream file("/proc/meminfo");
  for (std::string word; file >> word;) {
    if (size_t kibibytes = 0; word == "MemAvailable:" && file >> kibibytes) {
      return Size(kibibytes << 10);
    }
  }
  return "an unknown amount";
}

// CUDA loads a kernel at its first launch, and may then wait for all that is running, such as a
// kernel of NCCL's that waits for a dead rank. So those of an all-reduce first run over no floats.
void LoadKernels(Device& device) {
  struct Nothing {
    kernels::gpu::Segment segment;
    double squares;
  };
  const Memory memory = device.Allocate(sizeof(Nothing), "loading its kernels");
  auto* nothing = static_cast<Nothing*>(memory.get());
  const Stream stream = device.MakeStream();
  device.Zero(nothing, sizeof(Nothing), stream);
  // Which kernel sums depends on the count of terms, and on the height of their tree.
  for (uint32_t terms = 1; terms <= 4096; terms *= 2) {
    device.Run(kernels::gpu::Sum{.segments = &nothing->segment,
                                 .segment_count = 1,
                                 .term_count = terms,
                                 .micro_batch_bits = terms - 1},
               stream);
  }
  device.Run(kernels::gpu::Squares{&nothing->segment, 1, {}, &nothing->squares}, stream);
  const auto done = device.MakeEvent();
  done->Record(stream);
  done->Wait();
}

class CudaEvent final : public Event {
 public:
  explicit CudaEvent(const Context& context) : context_(context) {
    const Context::Scope scope(context_);
    Check(cudaEventCreateWithFlags(&event_, cudaEventDisableTiming), "make an event");
  }
  ~CudaEvent() override {
    context_.Release([this] { Check(cudaEventDestroy(event_), "destroy an event"); });
  }

  void Record(Stream stream) override {
    const Context::Scope scope(context_);
    Check(cudaEventRecord(event_, Native(stream)), "record an event");
  }
  bool Happened() override {
    const Context::Scope scope(context_);
    const cudaError_t result = cudaEventQuery(event_);
    if (result == cudaErrorNotReady) return false;
    Check(result, "finish its work");
    return true;
  }
  void Wait() override {
    const Context::Scope scope(context_);
    Check(cudaEventSynchronize(event_), "finish its work");
  }
  void HoldUp(Stream stream) override {
    const Context::Scope scope(context_);
    Check(cudaStreamWaitEvent(Native(stream), event_, cudaEventWaitDefault), "order two streams");
  }

 private:
  const Context context_;
  cudaEvent_t event_ = nullptr;
};

class CudaDevice final : public Device {
 public:
  explicit CudaDevice(int ordinal) : context_(ordinal) {}
  ~CudaDevice() override {
    context_.Release([this] {
      for (cudaStream_t stream : streams_) Check(cudaStreamDestroy(stream), "destroy a stream");
    });
  }

  Memory AllocateIfFree(size_t bytes, const char* purpose) override {
    const Context::Scope scope(context_);
    void* memory = nullptr;
    const cudaError_t result = cudaMalloc(&memory, std::max<size_t>(bytes, 1));
    if (result == cudaErrorMemoryAllocation) {
      size_t free = 0;
      size_t total = 0;
      Check(cudaMemGetInfo(&free, &total), "measure its memory");
      throw OutOfMemory(context_.name() + " is out of memory for " + purpose + ": " + Size(bytes) +
                        " wanted, " + Size(free) + " free of " + Size(total) +
                        ". Use a smaller model or batch, or more GPUs");
    }
    Check(result, "allocate memory");
    return Own(memory, cudaFree);
  }

  Memory AllocatePinned(size_t bytes, const char* purpose) override {
    const Context::Scope scope(context_);
    void* memory = nullptr;
    const cudaError_t result =
        cudaHostAlloc(&memory, std::max<size_t>(bytes, 1), cudaHostAllocDefault);
    if (result == cudaErrorMemoryAllocation) {
      throw OutOfMemory(std::string("the host is out of pinned memory for ") + purpose + ": " +
                        Size(bytes) + " wanted, " + FreeOnHost() +
                        " free. Give the worker more memory, or fewer trainers");
    }
    Check(result, "allocate pinned memory");
    return Own(memory, cudaFreeHost);
  }

  Memory Pin(void* memory, size_t bytes) override {
    const Context::Scope scope(context_);
    if (cudaHostRegister(memory, bytes, cudaHostRegisterDefault) != cudaSuccess) return nullptr;
    return Own(memory, cudaHostUnregister);
  }

  Stream MakeStream() override {
    const Context::Scope scope(context_);
    cudaStream_t stream = nullptr;
    Check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "make a stream");
    const std::lock_guard lock(mutex_);
    streams_.push_back(stream);
    return static_cast<Stream>(reinterpret_cast<uintptr_t>(stream));
  }

  std::unique_ptr<Event> MakeEvent() override { return std::make_unique<CudaEvent>(context_); }

  void Copy(void* to, const void* from, size_t bytes, Stream stream) override {
    if (bytes == 0) return;
    const Context::Scope scope(context_);
    Check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, Native(stream)), "copy memory");
  }

  void Zero(void* memory, size_t bytes, Stream stream) override {
    if (bytes == 0) return;
    const Context::Scope scope(context_);
    Check(cudaMemsetAsync(memory, 0, bytes, Native(stream)), "zero memory");
  }

  void Run(const kernels::gpu::Launch& launch, Stream stream) override {
    const Context::Scope scope(context_);
    Check(kernels::gpu::RunOnDevice(launch, Native(stream)), "launch a kernel");
  }

  std::string MakeAddress() override { return MakeNcclAddress(FindNccl(), context_); }

  std::unique_ptr<Transport> Connect(const std::string& address, uint32_t rank,
                                     uint32_t ranks) override {
    return ConnectNccl(FindNccl(), context_, address, rank, ranks);
  }

 private:
  Memory Own(void* memory, cudaError_t (*free)(void*)) const {
    return {memory, [context = context_, free](void* owned) {
              context.Release([&] { Check(free(owned), "free memory"); });
            }};
  }

  const Nccl& FindNccl() {
    CheckNcclEnvironment();
    const std::lock_guard lock(mutex_);
    if (!nccl_) {
      nccl_ = Nccl::Find();
      if (const std::string advice = PrepareInfiniBand(); !advice.empty()) Warn(advice);
      WatchForExit();
    }
    return *nccl_;
  }

  const Context context_;
  std::mutex mutex_;  // Guards what follows.
  std::vector<cudaStream_t> streams_;
  std::optional<Nccl> nccl_;
};

}  // namespace
}  // namespace paceline::device::cuda

extern "C" [[gnu::visibility("default")]] paceline::device::Device* paceline_open_device(
    int ordinal) {
  auto device = std::make_unique<paceline::device::cuda::CudaDevice>(ordinal);
  paceline::device::cuda::LoadKernels(*device);
  return device.release();
}
