// What every link carries, over any transport: frames of a header, a message and a payload.
// libpaceline includes this file, so it depends on nothing.
#pragma once

#include <array>
#include <cstdint>

namespace paceline {

// The digit is the protocol's version.
inline constexpr std::array<char, 4> kFrameMagic = {'P', 'L', 'F', '1'};
inline constexpr uint32_t kMaxMessageBytes = 32 << 20;
inline constexpr uint64_t kMaxPayloadBytes = uint64_t{1} << 41;
inline constexpr uint64_t kInlinePayload = ~uint64_t{0};

// Little-endian.
struct FrameHeader {
  std::array<char, 4> magic = kFrameMagic;
  uint32_t message_bytes = 0;  // Of the pb::Message that follows.
  uint64_t payload_bytes = 0;
  // The payload follows the message, or else lies at this offset in the shared memory whose
  // descriptor comes with the frame's first byte.
  uint64_t shared_offset = kInlinePayload;
};
static_assert(sizeof(FrameHeader) == 24);

}  // namespace paceline
