#include "core/runtime/buffer_pool.h"

#include <algorithm>
#include <utility>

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
  best->has_pages = true;
  return best->memory.Sub(0, bytes);
}

bool BufferPool::Owns(const Slice& slice) const {
  return std::ranges::any_of(
      entries_, [&](const Entry& entry) { return entry.memory.buffer() == slice.buffer(); });
}

std::vector<Slice> BufferPool::TakeSurplus() {
  std::vector<Slice> surplus;
  for (Entry& entry : entries_) {
    const bool needed = entry.idle_steps++ == 0;
    const bool stays = std::exchange(entry.was_needed, needed) && needed;
    if (stays || &entry == entries_.data() || entry.memory.lent()) continue;
    if (std::exchange(entry.has_pages, false)) surplus.push_back(entry.memory);
  }
  return surplus;
}

void BufferPool::Trim() {
  if (sharing_ == Sharing::kShared) return;
  for (Entry& entry : entries_) ++entry.idle_steps;
  std::erase_if(entries_, [](const Entry& entry) {
    return entry.idle_steps > kIdleStepsBeforeRelease && !entry.memory.lent();
  });
}

}  // namespace paceline
