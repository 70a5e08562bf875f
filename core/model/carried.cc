#include "core/model/carried.h"

#include "core/model/layout.h"

namespace paceline {

uint64_t CarriedFloats(const CarriedSizes& sizes) {
  uint64_t floats = 0;
  for (const uint64_t size : sizes) floats += FloatsFor(size);
  return floats;
}

Slice PackCarried(std::span<const std::string> states) {
  uint64_t floats = 0;
  for (const std::string& state : states) floats += FloatsFor(state.size());
  Slice packed = HeapSlice(floats * sizeof(float));
  float* out = packed.floats();
  for (const std::string& state : states) {
    state.copy(reinterpret_cast<char*>(out), state.size());
    out += FloatsFor(state.size());
  }
  return packed;
}

std::vector<std::string> UnpackCarried(const Slice& packed, const CarriedSizes& sizes) {
  std::vector<std::string> states;
  const float* in = packed.floats();
  for (const uint64_t size : sizes) {
    states.emplace_back(reinterpret_cast<const char*>(in), size);
    in += FloatsFor(size);
  }
  return states;
}

}  // namespace paceline
