#include "io/link/socket_link.h"

#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "core/base/status_macros.h"
#include "io/posix/error.h"
#include "io/posix/memory.h"

namespace paceline {
namespace {

// Small pieces stay in cache between the sender's copy and the receiver's, and a few pieces a turn
// keep one large tensor from holding up the loop's other links.
constexpr size_t kPieceBytes = 256 << 10;
constexpr int kPiecesPerTurn = 8;
constexpr size_t kScratchBytes = 16 << 10;
constexpr size_t kMaxUnclaimedDescriptors = 4;

// Room for one descriptor beside a message's bytes.
struct alignas(cmsghdr) Ancillary {
  std::array<char, CMSG_SPACE(sizeof(int))> bytes{};

  void AttachTo(msghdr& message) {
    message.msg_control = bytes.data();
    message.msg_controllen = CMSG_LEN(sizeof(int));
  }
};

iovec Vector(std::span<const std::byte> bytes) {
  return {const_cast<std::byte*>(bytes.data()), std::min(bytes.size(), kPieceBytes)};
}

}  // namespace

SocketLink::SocketLink(Owner& owner, LinkId id, Medium medium, EventLoop& loop, Fd socket)
    : Link(owner, id, medium), socket_(std::move(socket)) {
  watch_.emplace(loop, socket_.get(), [this](uint32_t events) {
    const bool readable = (events & ~EPOLLOUT) != 0;
    for (int i = 0; readable && i < kPiecesPerTurn && ReadOnce();) ++i;
    if ((events & EPOLLOUT) != 0) Flush();
  });
}

void SocketLink::Drain() {
  while (ReadOnce()) {
  }
}

void SocketLink::Flush() {
  for (int i = 0; i < kPiecesPerTurn && WriteOnce();) ++i;
  if (watch_) watch_->SetEvents(queue().empty() ? EPOLLIN : EPOLLIN | EPOLLOUT);
}

void SocketLink::Disconnect() {
  watch_.reset();
  socket_ = Fd();
}

absl::StatusOr<Slice> SocketLink::TakeSharedMemory() {
  if (descriptors_.empty()) return Link::TakeSharedMemory();
  Fd memory = std::move(descriptors_.front());
  descriptors_.pop_front();
  struct stat file {};
  if (fstat(memory.get(), &file) < 0) return SystemError("examine", "shared memory");
  if (const auto known = mapped_.find(file.st_ino); known != mapped_.end()) return known->second;
  // Its sender has handed it over, and it is to be freed with its last slice.
  if ((fcntl(memory.get(), F_GET_SEALS) & F_SEAL_SEAL) != 0) return MapShared(std::move(memory));
  ASSIGN_OR_RETURN(Slice mapped, MapShared(std::move(memory)));
  return mapped_[file.st_ino] = std::move(mapped);
}

bool SocketLink::ReadOnce() {
  if (closed()) return false;
  std::array<std::byte, kScratchBytes> scratch;
  const std::span<std::byte> room = reader().room();
  iovec into = Vector(room.empty() ? scratch : room);
  msghdr message{.msg_iov = &into, .msg_iovlen = 1};
  Ancillary ancillary;
  ancillary.AttachTo(message);

  const ssize_t count = recvmsg(socket_.get(), &message, MSG_CMSG_CLOEXEC);
  if (count <= 0) {
    if (count == 0) Check(absl::CancelledError("the peer closed the connection"));
    if (count < 0 && errno != EAGAIN) Check(SystemError("receive from", "the peer"));
    return false;
  }
  if (const cmsghdr* header = CMSG_FIRSTHDR(&message); header != nullptr) {
    int descriptor = -1;
    std::memcpy(&descriptor, CMSG_DATA(header), sizeof descriptor);
    descriptors_.emplace_back(descriptor);
    if (descriptors_.size() > kMaxUnclaimedDescriptors) {
      Check(absl::InvalidArgumentError("descriptors came without frames"));
    }
  }
  Check(room.empty() ? reader().Feed(std::span(scratch).first(count)) : reader().OnFilled(count));
  // A descriptor ends a read, whatever waits behind it.
  return std::cmp_equal(count, into.iov_len) || message.msg_controllen > 0;
}

bool SocketLink::WriteOnce() {
  if (queue().empty()) return false;
  const Frame& frame = queue().front();
  std::array<iovec, 2> parts = {Vector(frame.rest_of_head()),
                                Vector(frame.rest_of_payload().bytes())};
  const bool whole_head = parts[0].iov_len == frame.rest_of_head().size();
  msghdr message{.msg_iov = parts.data(), .msg_iovlen = whole_head ? parts.size() : 1};
  Ancillary ancillary;
  if (frame.shared && frame.sent == 0) {
    ancillary.AttachTo(message);
    cmsghdr* header = CMSG_FIRSTHDR(&message);
    header->cmsg_len = CMSG_LEN(sizeof(int));
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    const int descriptor = frame.payload.buffer()->fd();
    std::memcpy(CMSG_DATA(header), &descriptor, sizeof descriptor);
  }

  const ssize_t count = sendmsg(socket_.get(), &message, MSG_NOSIGNAL);
  if (count >= 0) {
    OnSent(count);
    return true;
  }
  if (errno != EAGAIN) Check(SystemError("send to", "the peer"));
  return false;
}

}  // namespace paceline
