// A device library for tests, whose device is the host: any pointer will do for its memory.
//
// It is as unforgiving as a GPU. Streams run later, on threads of their own, and memory that is
// freed too soon ends the process. Only the default stream runs work before the call returns, so
// that a program for CPUs can play the part of one for GPUs, unless that program launches its own
// work there. Opening a device reads these:
//
//   PACELINE_STAND_IN_DELAYS  A seed, for pauses in the streams.
//   PACELINE_STAND_IN_LINK    How many megabits a second a rank can send.
//   PACELINE_STAND_IN_MEMORY  How many bytes the device has. Pinned memory does not count.
//   PACELINE_STAND_IN_SILENT  If 1, transports never learn that a peer is gone.

#include <atomic>
#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "trainer/device/device.h"
#include "trainer/device/stand_in/heap.h"
#include "trainer/device/stand_in/queue.h"
#include "trainer/device/stand_in/tcp_transport.h"

namespace paceline::device::stand_in {
namespace {

namespace gpu = kernels::gpu;

std::optional<uint64_t> Setting(const char* name) {
  const char* variable = std::getenv(name);
  const std::string_view text = variable == nullptr ? "" : variable;
  if (text.empty()) return std::nullopt;
  uint64_t value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || end != text.end()) {
    throw std::invalid_argument(std::string(name) + " must be a whole number");
  }
  return value;
}

// For misuse that shows in a destructor, which cannot throw.
[[noreturn]] void Die(const char* reason) {
  std::fprintf(stderr, "stand-in device: %s\n", reason);
  std::abort();
}

// A sum's gradients are named only in a table that may not have arrived yet. The heap guards those.
struct ArraysOf {
  using Arrays = std::vector<const void*>;

  Arrays operator()(const gpu::Sum& sum) const {
    return {sum.segments, sum.terms, sum.factors, sum.out.values};
  }
  Arrays operator()(const gpu::Squares& squares) const {
    return {squares.segments, squares.values.values, squares.out};
  }
  Arrays operator()(const gpu::Sketch& sketch) const {
    return {sketch.segments, sketch.values, sketch.out};
  }
  Arrays operator()(const gpu::Move& move) const {
    Arrays arrays = {move.changed};
    for (const gpu::Move::Piece& piece : std::span(move.pieces).first(move.piece_count)) {
      arrays.insert(arrays.end(), {piece.from, piece.to});
    }
    return arrays;
  }
  Arrays operator()(const gpu::GatherRows& gather) const {
    return {gather.rows, gather.places, gather.out};
  }
  Arrays operator()(const gpu::SumRows& sum) const {
    return {sum.rows, sum.order, sum.starts, sum.out};
  }
};

// What a test can see and do from within a trainer.
std::atomic<uint64_t> allocations = 0;  // Of memory, pins, streams and events.
thread_local uint64_t waits = 0;
std::atomic<const void*> held_source = nullptr;
std::atomic<bool> program_launches = false;

class StandIn final : public Device {
 public:
  StandIn() { queues_.emplace_back(std::nullopt); }

  ~StandIn() override {
    if (memory_.used_bytes() + pinned_.used_bytes() > 0) Die("memory has outlived its device");
    Synchronize();  // One stream may wait for another.
  }

  void Synchronize() {
    std::vector<Queue*> queues;
    {
      const std::lock_guard lock(mutex_);
      for (Queue& queue : queues_) queues.push_back(&queue);
    }
    for (Queue* queue : queues) queue->WaitFor(queue->Mark());
  }

  Queue& QueueOf(Stream stream) {
    const std::lock_guard lock(mutex_);
    const auto number = static_cast<size_t>(stream);
    if (number >= queues_.size()) throw std::invalid_argument("this device has no such stream");
    return queues_[number];
  }

  Memory AllocateIfFree(size_t bytes, const char* purpose) override {
    return AllocateFrom(memory_, bytes, purpose);
  }

  Memory AllocatePinned(size_t bytes, const char* purpose) override {
    return AllocateFrom(pinned_, bytes, purpose);
  }

  Memory Pin(void* memory, size_t bytes) override {
    ++allocations;
    return {memory, [this, bytes](void* pinned) {
              CheckUnused({static_cast<std::byte*>(pinned), bytes});
            }};
  }

  Stream MakeStream() override {
    ++allocations;
    const std::lock_guard lock(mutex_);
    const size_t number = queues_.size();
    queues_.emplace_back(delays_ ? std::optional(*delays_ * 1000 + number) : std::nullopt);
    return Stream{number};
  }

  std::unique_ptr<Event> MakeEvent() override {
    ++allocations;
    return std::make_unique<QueueEvent>(*this);
  }

  void Copy(void* to, const void* from, size_t bytes, Stream stream) override {
    const auto copy = [=] {
      held_source.wait(from);
      std::memcpy(to, from, bytes);
    };
    if (bytes > 0) Put(stream, {copy, {to, from}});
  }

  void Zero(void* memory, size_t bytes, Stream stream) override {
    if (bytes > 0) Put(stream, {[=] { std::memset(memory, 0, bytes); }, {memory}});
  }

  void Run(const gpu::Launch& launch, Stream stream) override {
    Put(stream, {[launch] { gpu::RunOnHost(launch); }, std::visit(ArraysOf(), launch)});
  }

  std::string MakeAddress() override {
    Descriptor listener = Listen();
    std::string address = AddressOf(listener);
    const std::lock_guard lock(mutex_);
    listeners_[address] = std::move(listener);
    return address;
  }

  std::unique_ptr<Transport> Connect(const std::string& address, uint32_t rank,
                                     uint32_t ranks) override {
    if (rank >= ranks) throw std::invalid_argument("a rank must be below the number of ranks");
    return ConnectOverTcp({address, rank, ranks, rank == 0 ? TakeListener(address) : Descriptor(),
                           silent_, megabits_},
                          [this](Stream stream) -> Queue& { return QueueOf(stream); });
  }

 private:
  class QueueEvent final : public Event {
   public:
    explicit QueueEvent(StandIn& device)
        : device_(device), queue_(&device.QueueOf(Stream::kDefault)) {}

    void Record(Stream stream) override {
      queue_ = &device_.QueueOf(stream);
      mark_ = queue_->Mark();
    }
    bool Happened() override { return queue_->HasReached(mark_); }
    void Wait() override {
      ++waits;
      queue_->WaitFor(mark_);
    }
    void HoldUp(Stream stream) override {
      device_.Put(stream, {[queue = queue_, mark = mark_] { queue->WaitFor(mark); }});
    }

   private:
    StandIn& device_;
    Queue* queue_;
    uint64_t mark_ = 0;
  };

  void Put(Stream stream, Queue::Work work) {
    Queue& queue = QueueOf(stream);
    if (stream != Stream::kDefault || program_launches) return queue.Put(std::move(work));
    queue.WaitFor(queue.Mark());  // Only transfers are ever queued there.
    work.run();
  }

  void CheckUnused(std::span<const std::byte> memory) {
    const std::lock_guard lock(mutex_);
    for (Queue& queue : queues_) {
      if (queue.Uses(memory)) Die("memory was freed while work on a stream still used it");
    }
  }

  Memory AllocateFrom(Heap& heap, size_t bytes, const char* purpose) {
    ++allocations;
    const std::span<std::byte> memory = heap.Allocate(bytes, purpose);
    const auto release = [this, &heap, memory](void*) {
      CheckUnused(memory);
      heap.Free(memory);
    };
    return {memory.data(), release};
  }

  Descriptor TakeListener(const std::string& address) {
    const std::lock_guard lock(mutex_);
    const auto entry = listeners_.extract(address);
    if (entry.empty()) throw std::invalid_argument("rank 0 needs an unused address of its own");
    return std::move(entry.mapped());
  }

  const std::optional<uint64_t> delays_ = Setting("PACELINE_STAND_IN_DELAYS");
  const bool silent_ = Setting("PACELINE_STAND_IN_SILENT") == 1U;
  const uint64_t megabits_ = Setting("PACELINE_STAND_IN_LINK").value_or(0);
  Heap memory_{"the device's memory", Setting("PACELINE_STAND_IN_MEMORY").value_or(INT64_MAX)};
  Heap pinned_{"pinned memory", INT64_MAX};
  std::mutex mutex_;                             // Guards the rest.
  std::deque<Queue> queues_;                     // By stream.
  std::map<std::string, Descriptor> listeners_;  // By address, until they are used.
};

StandIn* last_opened = nullptr;

Queue& ProgramsQueue() { return last_opened->QueueOf(Stream::kDefault); }

}  // namespace
}  // namespace paceline::device::stand_in

extern "C" [[gnu::visibility("default")]] paceline::device::Device* paceline_open_device(
    int /*ordinal*/) {
  return paceline::device::stand_in::last_opened = new paceline::device::stand_in::StandIn();
}

// What cudaDeviceSynchronize() is to a program with one device.
extern "C" [[gnu::visibility("default")]] void paceline_stand_in_synchronize() {
  paceline::device::stand_in::last_opened->Synchronize();
}

// Queues a kernel on the default stream, which from now on is like any other.
extern "C" [[gnu::visibility("default")]] void paceline_stand_in_launch(void (*kernel)()) {
  paceline::device::stand_in::program_launches = true;
  paceline::device::stand_in::ProgramsQueue().Put({kernel});
}

// For how long the default stream has had no work.
extern "C" [[gnu::visibility("default")]] uint64_t paceline_stand_in_idle_nanoseconds() {
  return paceline::device::stand_in::ProgramsQueue().IdleTime().count();
}

// A copy from that address holds its stream up, until this is called with another.
extern "C" [[gnu::visibility("default")]] void paceline_stand_in_hold(const void* source) {
  paceline::device::stand_in::held_source = source;
  paceline::device::stand_in::held_source.notify_all();
}

extern "C" [[gnu::visibility("default")]] uint64_t paceline_stand_in_allocations() {
  return paceline::device::stand_in::allocations;
}

// How often this thread has waited for an event.
extern "C" [[gnu::visibility("default")]] uint64_t paceline_stand_in_waits() {
  return paceline::device::stand_in::waits;
}
