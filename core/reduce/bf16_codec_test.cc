#include "core/reduce/bf16_codec.h"

#include <gmock/gmock.h>

#include <bit>
#include <cmath>
#include <cstring>
#include <random>

#include "core/model/layout.h"
#include "hwy/targets.h"

namespace paceline {
namespace {

// By looking at the two neighbours, and not at the bits between.
uint32_t NearestBf16(uint32_t bits) {
  const auto value_of = [](uint32_t word) {
    const double value = std::bit_cast<float>(word);
    return std::isinf(value) ? std::copysign(0x1p128, value) : value;
  };
  const uint32_t lower = bits & 0xffff'0000;
  if (std::isnan(value_of(bits))) return lower | 0x40'0000;
  if (lower == bits) return bits;
  const double below = std::abs(value_of(bits) - value_of(lower));
  const double above = std::abs(value_of(lower + 0x1'0000) - value_of(bits));
  return below < above || (below == above && (lower & 0x1'0000) == 0) ? lower : lower + 0x1'0000;
}

TEST(Bf16Codec, PackingAndRoundingAgreeWithTheNearestValueAndSpareBuffers) {
  std::mt19937 random(1);
  for (const uint32_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    for (int round = 0; round < 50; ++round) {
      pb::Declaration model;
      for (uint32_t i = 1 + random() % 6; i > 0; --i) {
        pb::TensorInfo& tensor = *model.add_tensors();
        tensor.add_shape(random() % 900);
        if (random() % 3 == 0) tensor.set_kind(pb::TensorInfo::KIND_BUFFER);
      }
      const Layout layout(model);
      std::vector<uint32_t> bits(layout.floats());
      // Many are ties, next to one, denormal, infinite or NaN.
      for (uint32_t& word : bits) {
        word = random();
        if (random() % 2 == 0) word = (word & 0xffff'0000) + 0x7fff + random() % 3;
        if (random() % 8 == 0) word = random() % 2 == 0 ? word | 0x7f7f'0000 : word & 0x807f'ffff;
      }
      const uint64_t one = random() % layout.floats();
      const uint64_t other = random() % layout.floats();
      const Range range{std::min(one, other), std::max(one, other)};

      const Bf16Codec narrowing(model);
      std::vector<float> rounded(range.size());
      std::memcpy(rounded.data(), &bits[range.begin], range.bytes());
      std::vector<float> arrived(range.size());
      auto* end = reinterpret_cast<std::byte*>(arrived.data()) + range.bytes();
      narrowing.Pack(range, rounded.data(), end - narrowing.PackedBytes(range));
      narrowing.Unpack(range, arrived.data());
      narrowing.Round(range, rounded.data());

      uint64_t buffered = 0;
      for (int i = 0; i < model.tensors_size(); ++i) {
        const Range part = layout.tensors()[i].Intersect(range);
        const bool is_buffer = model.tensors(i).kind() == pb::TensorInfo::KIND_BUFFER;
        buffered += is_buffer ? part.size() : 0;
        for (uint64_t at = part.begin; at < part.end; ++at) {
          const uint32_t expected = is_buffer ? bits[at] : NearestBf16(bits[at]);
          ASSERT_EQ(std::bit_cast<uint32_t>(arrived[at - range.begin]), expected) << bits[at];
          ASSERT_EQ(std::bit_cast<uint32_t>(rounded[at - range.begin]), expected) << bits[at];
        }
      }
      EXPECT_EQ(narrowing.PackedBytes(range), 2 * (range.size() + buffered));
    }
  }
  hwy::SetSupportedTargetsForTest(0);
}

}  // namespace
}  // namespace paceline
