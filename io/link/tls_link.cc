#include "io/link/tls_link.h"

#include <sys/epoll.h>

#include <algorithm>
#include <array>
#include <utility>

namespace paceline {
namespace {

constexpr size_t kRecordBytes = 16 << 10;
// So that one large tensor does not hold up the loop's other links.
constexpr size_t kBytesPerTurn = 1 << 20;

}  // namespace

TlsLink::TlsLink(Owner& owner, LinkId id, EventLoop& loop, Fd socket, TlsSession session)
    : Link(owner, id, Medium::kTcp), socket_(std::move(socket)), session_(std::move(session)) {
  // A handshake may need either direction for the sake of the other.
  watch_.emplace(loop, socket_.get(), [this](uint32_t events) {
    if ((events & ~EPOLLOUT) != 0 || !session_.established()) Receive();
    Flush();
  });
}

bool TlsLink::flushed() const { return closed() || (queue().empty() && !session_.has_output()); }

void TlsLink::Flush() {
  for (size_t sent = 0, last = 1; last > 0 && sent < kBytesPerTurn; sent += last)
    last = WriteOnce();
  if (!closed()) Check(session_.Flush());
  if (closed()) return;
  const bool has_more = session_.has_output() || (session_.established() && !queue().empty());
  watch_->SetEvents(has_more ? EPOLLIN | EPOLLOUT : EPOLLIN);
}

void TlsLink::Disconnect() {
  watch_.reset();
  socket_ = Fd();
}

// The loop watches only the socket, so whatever the session has already read from it must be taken
// before the turn ends.
void TlsLink::Receive() {
  for (size_t received = 0, last = 1; last > 0; received += last) {
    last = ReadOnce(/*from_socket=*/received < kBytesPerTurn);
  }
}

size_t TlsLink::ReadOnce(bool from_socket) {
  if (closed()) return 0;
  std::array<std::byte, kRecordBytes> scratch;
  const std::span<std::byte> room = reader().room();
  const absl::StatusOr<size_t> count = session_.Read(room.empty() ? scratch : room, from_socket);
  Check(count.status());
  if (count.value_or(0) == 0) return 0;
  Check(room.empty() ? reader().Feed(std::span(scratch).first(*count)) : reader().OnFilled(*count));
  return *count;
}

size_t TlsLink::WriteOnce() {
  if (queue().empty()) return 0;
  const Frame& frame = queue().front();
  const Slice payload = frame.rest_of_payload();
  const std::span<const std::byte> rest =
      frame.rest_of_head().empty() ? payload.bytes() : frame.rest_of_head();
  const absl::StatusOr<size_t> count =
      session_.Write(rest.first(std::min(rest.size(), kRecordBytes)));
  Check(count.status());
  if (count.ok()) OnSent(*count);
  return count.value_or(0);
}

}  // namespace paceline
