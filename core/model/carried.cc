#include "core/model/carried.h"

#include "core/model/layout.h"
#include "core/runtime/work.h"

namespace paceline {

uint64_t CarriedFloats(const CarriedSizes& sizes) {
  uint64_t floats = 0;
  for (const uint64_t size : sizes) floats += FloatsFor(size);
  return floats;
}

// The heap would touch every page of a replica's optimizer state, on the loop.
Slice AllocateCarried(Environment& env, size_t bytes) {
  return bytes > env.loop_bytes() ? env.Allocate(bytes, Sharing::kPrivate) : HeapSlice(bytes);
}

void PackCarried(std::span<const Slice> states, const Slice& packed) {
  std::byte* out = packed.bytes().data();
  for (const Slice& state : states) {
    CopyBytes(state.bytes(), out);
    out += FloatsFor(state.size()) * sizeof(float);
  }
}

std::vector<Slice> UnpackCarried(const Slice& packed, const CarriedSizes& sizes) {
  std::vector<Slice> states;
  size_t offset = 0;
  for (const uint64_t size : sizes) {
    states.push_back(packed.Sub(offset, size));
    offset += FloatsFor(size) * sizeof(float);
  }
  return states;
}

}  // namespace paceline
