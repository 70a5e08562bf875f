// Takes the place of CUDA's runtime and of our kernels' launcher. See machine.h.
#include <cuda.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <string_view>
#include <typeinfo>

#include "kernels/gpu/grid.h"
#include "kernels/gpu/on_device.h"
#include "trainer/device/cuda/fakes/machine.h"

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

using paceline::device::cuda::fakes::CurrentGpu;
using paceline::device::cuda::fakes::Locked;

struct CUctx_st {};
struct CUstream_st {};
struct CUevent_st {
  std::shared_ptr<bool> happened = std::make_shared<bool>(true);
};

namespace {

std::array<CUctx_st, 8> primary_contexts;

// Runs a call that needs a context, unless the test wants it to fail.
template <typename Body>
cudaError_t Call(const std::string& function, const Body& body) {
  Locked machine;
  if (CurrentGpu() < 0) machine->offences.push_back(function + " without a context");
  const auto failure = static_cast<cudaError_t>(machine->TakeFailure(function));
  if (failure != cudaSuccess) return failure;
  body(machine);
  return cudaSuccess;
}

// For calls that may wait for all of a GPU's work.
void Synchronize(Locked& machine, const std::string& function) {
  const auto waits = [](const auto& work) { return work.waits_for_peers; };
  machine->Advance();
  for (const auto& [key, queue] : machine->queues) {
    if (key.first == CurrentGpu() && (queue.reserved || std::ranges::any_of(queue.work, waits))) {
      machine->offences.push_back(function + " while NCCL was waiting for a peer");
    }
  }
}

cudaError_t Later(const char* function, cudaStream_t stream, const std::function<void()>& work) {
  return Call(function,
              [&](Locked& machine) { machine->Put(stream, {[work] { return work(), true; }}); });
}

cudaError_t Acquire(const char* function, void** memory, size_t bytes) {
  if (bytes > Locked()->free_bytes) return cudaErrorMemoryAllocation;
  return Call(function, [&](Locked& machine) {
    Synchronize(machine, function);
    *memory = std::memset(std::malloc(bytes), 0xff, bytes);
    ++machine->resources;
  });
}

cudaError_t GiveBack(const char* function, void* memory) {
  return Call(function, [&](Locked& machine) {
    Synchronize(machine, function);
    std::free(memory);
    --machine->resources;
  });
}

CUresult GetContext(CUcontext* context) {
  *context = CurrentGpu() < 0 ? nullptr : &primary_contexts[CurrentGpu()];
  return CUDA_SUCCESS;
}

CUresult SetContext(CUcontext context) {
  CurrentGpu() = context == nullptr ? -1 : static_cast<int>(context - primary_contexts.data());
  return CUDA_SUCCESS;
}

}  // namespace

const char* cudaGetErrorString(cudaError_t) { return "a fake error"; }
const char* cudaGetErrorName(cudaError_t) { return "cudaErrorFake"; }

cudaError_t cudaDriverGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

#if CUDART_VERSION >= 12050
cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned,
                                             unsigned long long, cudaDriverEntryPointQueryResult*) {
#else
cudaError_t cudaGetDriverEntryPoint(const char* name, void** function, unsigned long long,
                                    cudaDriverEntryPointQueryResult*) {
#endif
  *function = nullptr;
  if (std::string_view(name) == "cuCtxGetCurrent") *function = reinterpret_cast<void*>(GetContext);
  if (std::string_view(name) == "cuCtxSetCurrent") *function = reinterpret_cast<void*>(SetContext);
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  const Locked machine;
  *count = machine->gpus;
  if (*count == 0) return cudaErrorNoDevice;
  return static_cast<cudaError_t>(machine->TakeFailure("cudaGetDeviceCount"));
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int) {
  const Locked machine;
  *properties = {.name = "Fake", .major = machine->capability, .minor = 5};
  return static_cast<cudaError_t>(machine->TakeFailure("cudaGetDeviceProperties"));
}

cudaError_t cudaSetDevice(int ordinal) {
  CurrentGpu() = ordinal;
  return Call("cudaSetDevice", [&](Locked& machine) { machine->contexts.insert(ordinal); });
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return Call("cudaMemGetInfo", [&](Locked& machine) {
    *free = machine->free_bytes;
    *total = size_t{80} << 30;
  });
}

cudaError_t cudaMalloc(void** memory, size_t bytes) { return Acquire("cudaMalloc", memory, bytes); }
cudaError_t cudaHostAlloc(void** memory, size_t bytes, unsigned) {
  return Acquire("cudaHostAlloc", memory, bytes);
}
cudaError_t cudaFree(void* memory) { return GiveBack("cudaFree", memory); }
cudaError_t cudaFreeHost(void* memory) { return GiveBack("cudaFreeHost", memory); }

cudaError_t cudaHostRegister(void*, size_t, unsigned) {
  return Call("cudaHostRegister", [](Locked& machine) { ++machine->resources; });
}
cudaError_t cudaHostUnregister(void*) {
  return Call("cudaHostUnregister", [](Locked& machine) {
    Synchronize(machine, "cudaHostUnregister");
    --machine->resources;
  });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind,
                            cudaStream_t stream) {
  return Later("cudaMemcpyAsync", stream, [=] { std::memcpy(to, from, bytes); });
}

cudaError_t cudaMemsetAsync(void* memory, int value, size_t bytes, cudaStream_t stream) {
  return Later("cudaMemsetAsync", stream, [=] { std::memset(memory, value, bytes); });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return Call("cudaStreamCreateWithFlags", [&](Locked& machine) {
    if (flags != cudaStreamNonBlocking) machine->offences.emplace_back("a blocking stream");
    *stream = new CUstream_st;
    ++machine->resources;
  });
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return Call("cudaStreamDestroy", [&](Locked& machine) {
    delete stream;
    --machine->resources;
  });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  return Call("cudaStreamWaitEvent", [&](Locked& machine) {
    machine->Put(stream, {[happened = event->happened] { return *happened; }});
  });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  return Call("cudaEventCreateWithFlags", [&](Locked& machine) {
    *event = new CUevent_st;
    ++machine->resources;
  });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return Call("cudaEventDestroy", [&](Locked& machine) {
    delete event;
    --machine->resources;
  });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return Call("cudaEventRecord", [&](Locked& machine) {
    event->happened = std::make_shared<bool>(false);
    machine->Put(stream, {[happened = event->happened] { return *happened = true; }});
  });
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  bool happened = false;
  const cudaError_t result = Call("cudaEventQuery", [&](Locked& machine) {
    machine->Advance();
    happened = *event->happened;
  });
  return result != cudaSuccess || happened ? result : cudaErrorNotReady;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return Call("cudaEventSynchronize", [&](Locked& machine) {
    machine->Advance();
    if (!*event->happened) machine->offences.emplace_back("a wait that depends on a peer");
  });
}

// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

namespace paceline::kernels::gpu {

cudaError_t RunOnDevice(const Launch& launch, cudaStream_t stream) {
  const char* kernel = WithKernel(launch, [](const auto& chosen) { return typeid(chosen).name(); });
  if (Locked machine; machine->loaded_kernels.emplace(CurrentGpu(), kernel).second) {
    Synchronize(machine, std::string("loading ") + kernel);
  }
  return Later("RunOnDevice", stream, [launch] { RunOnHost(launch); });
}

}  // namespace paceline::kernels::gpu
