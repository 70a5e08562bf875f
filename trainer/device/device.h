// The border between libpaceline and a GPU.
//
// All that decides anything is on this side, and is tested against a stand-in. Beyond it are only
// thin calls of CUDA and NCCL, in a library that is loaded when a trainer first asks for a GPU.
// Failures are exceptions that name the cause. A Device may be called from any thread.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <utility>

#include "kernels/gpu/launches.h"

namespace paceline::device {

// A cudaStream_t. What is put on one runs later, in order, and in no order with any other.
enum class Stream : uintptr_t { kDefault = 0 };

// It must outlive all work that uses it, and not the device that made it.
using Memory = std::shared_ptr<void>;

class OutOfMemory : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

class Event {
 public:
  virtual ~Event() = default;
  // From now on it stands for all that has been put on the stream so far. At first, for nothing.
  virtual void Record(Stream stream) = 0;
  [[nodiscard]] virtual bool Happened() = 0;
  virtual void Wait() = 0;
  // What is put on that stream from now on waits for what the event now stands for.
  virtual void HoldUp(Stream stream) = 0;
};

// One rank's links to all others. One thread uses it, and no call waits for a peer.
class Transport {
 public:
  struct Transfer {
    uint32_t peer = 0;  // Never this rank.
    void* data = nullptr;
    uint64_t bytes = 0;  // Not 0.
  };

  // Aborts whatever is under way, so that its stream goes on.
  virtual ~Transport() = default;

  // Whether it has finished connecting, or putting the last call on its stream. Until then, nothing
  // more may be put there. Throws once it knows that a link has failed, which it need never learn.
  // Call it while waiting for the stream, too.
  [[nodiscard]] virtual bool Poll() = 0;
  // All at once, with at most one to and one from each peer: NCCL may hang on more. Those between
  // two ranks are matched in order, and must be of the same sizes.
  virtual void Exchange(std::span<const Transfer> sends, std::span<const Transfer> receives,
                        Stream stream) = 0;
  // Leaves the ranks' sum in each, in place, added in an order of the transport's choosing.
  virtual void AllReduce(float* values, uint64_t count, Stream stream) = 0;
};

class Device {
 public:
  virtual ~Device() = default;

  // A framework keeps the memory that it has freed, so the device may seem full when it is not.
  // `release` gives that back, on any thread. Set it before any other call.
  void SetCacheRelease(std::function<void()> release) { release_cache_ = std::move(release); }
  void ReleaseCache() const { release_cache_(); }

  // Neither is zeroed. `purpose` completes "out of memory for ...".
  Memory Allocate(size_t bytes, const char* purpose) {
    try {
      return AllocateIfFree(bytes, purpose);
    } catch (const OutOfMemory&) {
      ReleaseCache();
      return AllocateIfFree(bytes, purpose);
    }
  }
  // The host's memory, which the device can copy while the caller goes on.
  virtual Memory AllocatePinned(size_t bytes, const char* purpose) = 0;
  // Pins memory that the caller has, for as long as the result lives. Null if the system will not.
  virtual Memory Pin(void* memory, size_t bytes) = 0;
  // It lasts as long as the device, and does not wait for the default stream.
  virtual Stream MakeStream() = 0;
  virtual std::unique_ptr<Event> MakeEvent() = 0;

  // With host memory that is not pinned it is slow, and may wait. None may be pinned only in part.
  virtual void Copy(void* to, const void* from, size_t bytes, Stream stream) = 0;
  virtual void Zero(void* memory, size_t bytes, Stream stream) = 0;
  virtual void Run(const kernels::gpu::Launch& launch, Stream stream) = 0;

  // For rank 0: where one set of ranks can meet, once. The others must be told.
  virtual std::string MakeAddress() = 0;
  virtual std::unique_ptr<Transport> Connect(const std::string& address, uint32_t rank,
                                             uint32_t ranks) = 0;

 private:
  virtual Memory AllocateIfFree(size_t bytes, const char* purpose) = 0;

  std::function<void()> release_cache_ = [] {};
};

// What a device library exports under this name. Both sides come from one build.
inline constexpr const char* kOpenSymbol = "paceline_open_device";
using Open = Device* (*)(int ordinal);

}  // namespace paceline::device
