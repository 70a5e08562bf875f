#include "io/link/frame_reader.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "core/base/status_macros.h"

namespace paceline {

absl::Status FrameReader::Feed(std::span<const std::byte> bytes) {
  while (!bytes.empty() && part_ != Part::kStopped) {
    const auto taken = bytes.first(std::min<uint64_t>(bytes.size(), missing_));
    bytes = bytes.subspan(taken.size());
    if (part_ != Part::kPayload) {
      text_.append(reinterpret_cast<const char*>(taken.data()), taken.size());
    } else if (!payload_.empty()) {
      std::memcpy(room().data(), taken.data(), taken.size());
    }
    RETURN_IF_ERROR(OnFilled(taken.size()));
  }
  return absl::OkStatus();
}

std::span<std::byte> FrameReader::room() const {
  return payload_.empty() ? std::span<std::byte>() : payload_.bytes().last(missing_);
}

absl::Status FrameReader::OnFilled(size_t bytes) {
  missing_ -= bytes;
  while (missing_ == 0 && part_ != Part::kStopped) RETURN_IF_ERROR(FinishPart());
  return absl::OkStatus();
}

void FrameReader::Stop() {
  part_ = Part::kStopped;
  payload_ = {};
}

absl::Status FrameReader::FinishPart() {
  if (part_ == Part::kHeader) return FinishHeader();
  if (part_ == Part::kMessage) return FinishMessage();
  if (!payload_.empty()) return Deliver(std::exchange(payload_, {}));
  Expect(Part::kHeader, sizeof(FrameHeader));
  return absl::OkStatus();
}

absl::Status FrameReader::FinishHeader() {
  std::memcpy(&header_, text_.data(), sizeof header_);
  if (header_.magic != kFrameMagic) {
    return absl::InvalidArgumentError("the peer does not speak this version of the protocol");
  }
  if (header_.message_bytes > limits_.message_bytes ||
      header_.payload_bytes > limits_.payload_bytes) {
    return absl::InvalidArgumentError(fmt::format(
        "a frame claims {} bytes of message and {} of payload, but the limits are {} and {}",
        header_.message_bytes, header_.payload_bytes, limits_.message_bytes,
        limits_.payload_bytes));
  }
  Expect(Part::kMessage, header_.message_bytes);
  return absl::OkStatus();
}

absl::Status FrameReader::FinishMessage() {
  if (!message_.ParseFromString(text_)) return absl::InvalidArgumentError("a message is malformed");
  const uint64_t bytes = header_.payload_bytes;
  if (bytes == 0) return Deliver({});
  if (header_.shared_offset == kInlinePayload) {
    Expect(Part::kPayload, bytes);
    Slice place = sink_.Place(message_, bytes);
    if (part_ != Part::kStopped) payload_ = std::move(place);
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const Slice memory, sink_.TakeSharedMemory());
  const uint64_t offset = header_.shared_offset;
  if (offset % sizeof(float) != 0 || offset > memory.size() || bytes > memory.size() - offset) {
    return absl::InvalidArgumentError("a payload lies outside its shared memory");
  }
  return Deliver(memory.Sub(offset, bytes));
}

absl::Status FrameReader::Deliver(Slice payload) {
  Expect(Part::kHeader, sizeof(FrameHeader));
  return sink_.OnFrame(message_, std::move(payload));
}

void FrameReader::Expect(Part part, uint64_t bytes) {
  part_ = part;
  missing_ = bytes;
  text_.clear();
}

}  // namespace paceline
