// Tensor memory that is used again once nobody in this process holds it.
#pragma once

#include <vector>

#include "core/runtime/node.h"

namespace paceline {

class BufferPool {
 public:
  BufferPool(Environment& env, Sharing sharing) : env_(&env), sharing_(sharing) {}

  // Exactly that many bytes, with any content.
  Slice Lend(size_t bytes);
  // For sizes that change from step to step. A new buffer gets room to spare, which costs nothing
  // until it is touched.
  Slice LendAbout(size_t bytes) { return Lend(bytes, 2 * bytes); }

  [[nodiscard]] bool Owns(const Slice& slice) const;

  // Call once a step. Private buffers that only a rare burst needed go after a while. Shared ones
  // stay, because other processes keep them mapped.
  void Trim();

  // In place of Trim(), for large shared buffers. Returns those whose pages are best given back:
  // all that were not needed in both of the last two steps, except the first.
  std::vector<Slice> TakeSurplus();

 private:
  struct Entry {
    Slice memory;
    uint32_t idle_steps = 0;
    bool was_needed = false;  // In the step before the last.
    bool has_pages = true;
  };

  Slice Lend(size_t bytes, size_t room);

  Environment* env_;
  Sharing sharing_;
  std::vector<Entry> entries_;
};

// How to allocate what may be sent to the job's other processes.
inline Sharing SharingFor(const pb::JobSpec& spec) {
  return spec.transport() == pb::TRANSPORT_AUTO ? Sharing::kShared : Sharing::kPrivate;
}

}  // namespace paceline
