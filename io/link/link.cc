#include "io/link/link.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace paceline {

std::span<const std::byte> Link::Frame::rest_of_head() const {
  return std::as_bytes(std::span(head)).subspan(std::min(sent, head.size()));
}

Slice Link::Frame::rest_of_payload() const {
  if (shared) return {};
  const size_t done = sent - std::min(sent, head.size());
  return payload.Sub(done, payload.size() - done);
}

Link::Link(Owner& owner, LinkId id, Medium medium) : owner_(owner), id_(id), medium_(medium) {}

void Link::Send(const pb::Message& message, Slice payload) {
  if (closed_) return;
  const bool shared =
      medium_ == Medium::kSharedMemory && !payload.empty() && payload.buffer()->fd() >= 0;
  const FrameHeader header{.message_bytes = static_cast<uint32_t>(message.ByteSizeLong()),
                           .payload_bytes = payload.size(),
                           .shared_offset = shared ? payload.offset() : kInlinePayload};
  std::string head(sizeof header + header.message_bytes, '\0');
  std::memcpy(head.data(), &header, sizeof header);
  message.SerializeWithCachedSizesToArray(reinterpret_cast<uint8_t*>(head.data()) + sizeof header);
  owner_.traffic(medium_).sent += head.size() + payload.size();
  Meter::Hold hold = shared || payload.empty() ? Meter::Hold() : owner_.Carry(message);
  queue_.push_back({std::move(head), std::move(payload), shared, std::move(hold)});
  if (queue_.size() == 1) Flush();
}

void Link::Close() {
  if (std::exchange(closed_, true)) return;
  reader_.Stop();
  queue_.clear();
  receiving_.reset();
  Disconnect();
}

void Link::OnSent(size_t bytes) {
  while (bytes > 0) {
    Frame& frame = queue_.front();
    const size_t rest = frame.head.size() + (frame.shared ? 0 : frame.payload.size()) - frame.sent;
    if (bytes < rest) {
      frame.sent += bytes;
      return;
    }
    bytes -= rest;
    queue_.pop_front();
  }
}

void Link::Check(const absl::Status& status) {
  if (status.ok() || closed_) return;
  Close();
  owner_.OnBroken(id_, status);
}

Slice Link::Place(const pb::Message& message, size_t bytes) {
  Slice place = owner_.Place(id_, message, bytes);
  if (!place.empty() && !closed_) receiving_ = owner_.Carry(message);
  return place;
}

absl::StatusOr<Slice> Link::TakeSharedMemory() {
  return absl::InvalidArgumentError("a frame names shared memory that did not come with it");
}

absl::Status Link::OnFrame(const pb::Message& message, Slice payload) {
  receiving_.reset();
  owner_.traffic(medium_).received +=
      sizeof(FrameHeader) + reader_.message_bytes() + payload.size();
  owner_.OnMessage(id_, message, std::move(payload));
  return absl::OkStatus();
}

}  // namespace paceline
