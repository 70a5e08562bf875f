// Turns bytes, cut anywhere, into whole messages with their payloads.
//
// Memory follows the bytes that have arrived, never a size that a header claims. A payload goes
// straight to where the sink wants it.
#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "core/runtime/buffer.h"
#include "io/link/frame.h"
#include "proto/protocol.pb.h"

namespace paceline {

class FrameReader {
 public:
  class Sink {
   public:
    virtual ~Sink() = default;
    // Exactly `bytes` of memory, or none to drop the message.
    virtual Slice Place(const pb::Message& message, size_t bytes) = 0;
    // All of the shared memory that came with the frame.
    virtual absl::StatusOr<Slice> TakeSharedMemory() = 0;
    virtual absl::Status OnFrame(const pb::Message& message, Slice payload) = 0;
  };
  struct Limits {
    uint32_t message_bytes = kMaxMessageBytes;
    uint64_t payload_bytes = kMaxPayloadBytes;
  };

  explicit FrameReader(Sink& sink) : sink_(sink) {}

  // From the next frame on.
  void set_limits(Limits limits) { limits_ = limits; }

  // After an error, the rest of the stream means nothing.
  absl::Status Feed(std::span<const std::byte> bytes);

  // In the middle of a payload, the caller may write the next bytes here itself, and report them.
  [[nodiscard]] std::span<std::byte> room() const;
  absl::Status OnFilled(size_t bytes);

  // The size of the latest message, as it came.
  [[nodiscard]] uint32_t message_bytes() const { return header_.message_bytes; }

  // Lets go of the payload's memory and ignores all further bytes. The sink may call it.
  void Stop();

 private:
  enum class Part : uint8_t { kHeader, kMessage, kPayload, kStopped };

  // Moves on from a part that has all its bytes.
  absl::Status FinishPart();
  absl::Status FinishHeader();
  absl::Status FinishMessage();
  absl::Status Deliver(Slice payload);
  void Expect(Part part, uint64_t bytes);

  Sink& sink_;
  Limits limits_;
  Part part_ = Part::kHeader;
  uint64_t missing_ = sizeof(FrameHeader);
  std::string text_;
  FrameHeader header_;
  pb::Message message_;
  Slice payload_;
};

}  // namespace paceline
