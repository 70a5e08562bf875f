#include "core/reduce/bf16_codec.h"

#include <algorithm>
#include <cstring>

#include "core/model/layout.h"
#include "core/runtime/work.h"
#include "kernels/bf16.h"

namespace paceline {
namespace {

size_t BytesOfRun(uint64_t count, bool narrow) { return count * (narrow ? 2 : sizeof(float)); }

}  // namespace

Bf16Codec::Bf16Codec(const pb::Declaration& declaration) {
  const Layout layout(declaration);
  uint64_t begin = 0;
  for (const Segment& segment : layout.segments()) {
    if (segment.kind == Segment::Kind::kTrained) continue;
    if (begin < segment.floats.begin) runs_.push_back({begin, segment.floats.begin});
    begin = segment.floats.end;
  }
  runs_.push_back({begin, layout.floats()});
}

void Bf16Codec::ForEachRun(Range range, const auto& visit) const {
  uint64_t at = range.begin;
  for (auto run = std::ranges::upper_bound(runs_, at, {}, &Range::end);
       run != runs_.end() && run->begin < range.end; ++run) {
    const Range part = run->Intersect(range);
    visit(at - range.begin, part.begin - at, false);
    visit(part.begin - range.begin, part.size(), true);
    at = part.end;
  }
  visit(at - range.begin, range.end - at, false);
}

void Bf16Codec::WorkThrough(Range range, const auto& visit) const {
  ForEachStride(range, [&](Range stride) {
    ForEachRun(stride, [&](uint64_t offset, uint64_t count, bool narrow) {
      visit(stride.begin - range.begin + offset, count, narrow);
    });
  });
}

size_t Bf16Codec::PackedBytes(Range range) const {
  size_t bytes = 0;
  ForEachRun(range, [&](uint64_t /*offset*/, uint64_t count, bool narrow) {
    bytes += BytesOfRun(count, narrow);
  });
  return bytes;
}

void Bf16Codec::Pack(Range range, const float* floats, std::byte* packed) const {
  WorkThrough(range, [&](uint64_t offset, uint64_t count, bool narrow) {
    if (narrow) kernels::NarrowToBf16(floats + offset, count, packed);
    if (!narrow) std::memcpy(packed, floats + offset, count * sizeof(float));
    packed += BytesOfRun(count, narrow);
  });
}

void Bf16Codec::Unpack(Range range, float* floats) const {
  const auto* packed = reinterpret_cast<std::byte*>(floats + range.size()) - PackedBytes(range);
  WorkThrough(range, [&](uint64_t offset, uint64_t count, bool narrow) {
    if (narrow) kernels::WidenFromBf16(packed, count, floats + offset);
    if (!narrow) std::memmove(floats + offset, packed, count * sizeof(float));
    packed += BytesOfRun(count, narrow);
  });
}

void Bf16Codec::Round(Range range, float* floats) const {
  WorkThrough(range, [&](uint64_t offset, uint64_t count, bool narrow) {
    if (narrow) kernels::RoundToBf16(floats + offset, count);
  });
}

}  // namespace paceline
