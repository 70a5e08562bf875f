#include "trainer/gpu/pinned_weights.h"

#include <sys/mman.h>

#include <algorithm>
#include <iterator>

#include "trainer/gpu/staging.h"

namespace paceline::trainer {
namespace {

// A worker pulls weights from another host into a few buffers in turn.
constexpr size_t kBuffersAChunk = 3;

size_t BytesOf(const Mapped& memory) { return memory.get_deleter().bytes; }

}  // namespace

PinnedWeights::PinnedWeights(device::Device& device) : device_(device), read_(device.MakeEvent()) {}

PinnedWeights::~PinnedWeights() { Outwait(read_.get()); }

void PinnedWeights::OnMapping(const void* view, const Frame& chunk) {
  Wait();
  const auto address = reinterpret_cast<uintptr_t>(view);
  // With other servers, chunks have other bounds.
  std::erase_if(chunks_, [&](const auto& entry) {
    const size_t bytes = BytesOf(entry.second.front().memory);
    const bool overlaps = entry.first < address + chunk.bytes && address < entry.first + bytes;
    return overlaps && (entry.first != address || bytes != chunk.bytes);
  });

  std::list<Chunk>& buffers = chunks_[address];
  const ino_t inode = InodeOf(chunk);
  const auto known = std::ranges::find_if(buffers, [&](const Chunk& each) {
    return each.inode == inode && each.offset == chunk.offset;
  });
  if (known != buffers.end()) return buffers.splice(buffers.begin(), buffers, known);
  buffers.push_front({inode, chunk.offset, MapPayload(chunk, PROT_READ | PROT_WRITE)});
  if (buffers.size() > kBuffersAChunk) buffers.pop_back();
}

size_t PinnedWeights::Upload(void* device, const void* host, size_t bytes, device::Stream stream) {
  size_t done = 0;
  while (done < bytes) {
    const uintptr_t address = reinterpret_cast<uintptr_t>(host) + done;
    const auto after = chunks_.upper_bound(address);
    if (after == chunks_.begin()) break;
    Chunk& chunk = std::prev(after)->second.front();
    const size_t within = address - std::prev(after)->first;
    if (within >= BytesOf(chunk.memory)) break;
    if (!chunk.pin && ++chunk.uploads == 2) {
      chunk.pin = device_.Pin(chunk.memory.get(), BytesOf(chunk.memory));
    }
    if (!chunk.pin) break;

    const size_t size = std::min(bytes - done, BytesOf(chunk.memory) - within);
    read_->HoldUp(stream);  // So that one event stands for the copies on all streams.
    device_.Copy(static_cast<std::byte*>(device) + done,
                 reinterpret_cast<std::byte*>(chunk.memory.get()) + within, size, stream);
    read_->Record(stream);
    done += size;
  }
  return done;
}

}  // namespace paceline::trainer
