#include "core/runtime/buffer_pool.h"

#include <algorithm>

namespace paceline {
namespace {

constexpr uint32_t kIdleStepsBeforeRelease = 16;

}  // namespace

Slice BufferPool::Lend(size_t bytes) { return Lend(bytes, bytes); }

Slice BufferPool::Lend(size_t bytes, size_t room) {
  if (bytes == 0) return {};
  Entry* best = nullptr;
  for (Entry& entry : entries_) {
    if (entry.memory.lent() || entry.memory.size() < bytes) continue;
    if (best == nullptr || entry.memory.size() < best->memory.size()) best = &entry;
    if (entry.memory.size() == bytes) break;
  }
  if (best == nullptr) best = &entries_.emplace_back(Entry{env_->Allocate(room, sharing_)});
  best->idle_steps = 0;
  return best->memory.Sub(0, bytes);
}

bool BufferPool::Owns(const Slice& slice) const {
  return std::ranges::any_of(
      entries_, [&](const Entry& entry) { return entry.memory.buffer() == slice.buffer(); });
}

void BufferPool::Trim() {
  if (sharing_ == Sharing::kShared) return;
  for (Entry& entry : entries_) ++entry.idle_steps;
  std::erase_if(entries_,
                [](const Entry& entry) { return entry.idle_steps > kIdleStepsBeforeRelease; });
}

}  // namespace paceline
