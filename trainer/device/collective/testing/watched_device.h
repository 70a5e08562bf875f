// Passes all on to a real Device and its Transports, and keeps count.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <utility>
#include <variant>

#include "trainer/device/device.h"

namespace paceline::device {

class WatchedDevice final : public Device {
 public:
  // The communicator's thread counts while a test's reads.
  struct Count : std::atomic<uint64_t> {
    Count() = default;
    Count(const Count& other) : atomic(other.load()) {}
    Count& operator=(const Count& other) {
      if (this != &other) store(other.load());
      return *this;
    }
  };
  struct Counts {
    Count allocations;
    Count allocated_bytes;
    Count copied_bytes;
    Count sent_bytes;
    Count connections;
    Count sums;
    Count exchanges;  // That have reached their stream.
    Count all_reduces;
  };

  explicit WatchedDevice(Device& device) : device_(device) {}

  Counts counts;
  std::atomic<Stream> kernels_stream = Stream::kDefault;
  // After each connection, sum and exchange.
  std::function<void()> on_progress = [] {};

  Memory AllocateIfFree(size_t bytes, const char* purpose) override {
    ++counts.allocations;
    counts.allocated_bytes += bytes;
    return device_.Allocate(bytes, purpose);
  }
  Memory AllocatePinned(size_t bytes, const char* purpose) override {
    ++counts.allocations;
    return device_.AllocatePinned(bytes, purpose);
  }
  Memory Pin(void* memory, size_t bytes) override { return device_.Pin(memory, bytes); }
  Stream MakeStream() override { return device_.MakeStream(); }
  std::unique_ptr<Event> MakeEvent() override { return device_.MakeEvent(); }
  void Copy(void* to, const void* from, size_t bytes, Stream stream) override {
    counts.copied_bytes += bytes;
    device_.Copy(to, from, bytes, stream);
  }
  void Zero(void* memory, size_t bytes, Stream stream) override {
    device_.Zero(memory, bytes, stream);
  }
  void Run(const kernels::gpu::Launch& launch, Stream stream) override {
    device_.Run(launch, stream);
    kernels_stream = stream;
    if (std::holds_alternative<kernels::gpu::Sum>(launch)) Note(counts.sums);
  }
  std::string MakeAddress() override { return device_.MakeAddress(); }
  std::unique_ptr<Transport> Connect(const std::string& address, uint32_t rank,
                                     uint32_t ranks) override {
    std::unique_ptr<Transport> transport = device_.Connect(address, rank, ranks);
    Note(counts.connections);
    return std::make_unique<WatchedTransport>(*this, std::move(transport));
  }

 private:
  class WatchedTransport final : public Transport {
   public:
    WatchedTransport(WatchedDevice& device, std::unique_ptr<Transport> transport)
        : device_(device), transport_(std::move(transport)) {}

    bool Poll() override {
      if (!transport_->Poll()) return false;
      if (std::exchange(exchanging_, false)) device_.Note(device_.counts.exchanges);
      return true;
    }
    void Exchange(std::span<const Transfer> sends, std::span<const Transfer> receives,
                  Stream stream) override {
      for (const Transfer& send : sends) device_.counts.sent_bytes += send.bytes;
      transport_->Exchange(sends, receives, stream);
      exchanging_ = true;
    }
    void AllReduce(float* values, uint64_t count, Stream stream) override {
      ++device_.counts.all_reduces;
      transport_->AllReduce(values, count, stream);
    }

   private:
    WatchedDevice& device_;
    std::unique_ptr<Transport> transport_;
    bool exchanging_ = false;
  };

  void Note(Count& count) {
    ++count;
    on_progress();
  }

  Device& device_;
};

}  // namespace paceline::device
