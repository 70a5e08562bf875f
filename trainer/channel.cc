#include "trainer/channel.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <stdexcept>
#include <utility>

#include "io/link/frame.h"
#include "trainer/wire.h"

namespace paceline::trainer {
namespace {

constexpr const char* kWorkerGone = "the worker has gone";
constexpr std::chrono::milliseconds kShortWait(1);
// In a row. On a crowded machine, giving way makes a wait long, and must seldom be tried.
constexpr int kShortWaitsToStayAwake = 16;

bool Poll(const Fd& socket, int milliseconds) {
  pollfd wanted{.fd = socket.get(), .events = POLLIN};
  return poll(&wanted, 1, milliseconds) > 0;
}

}  // namespace

Channel::Channel() {
  const char* variable = std::getenv(kSocketVariable);
  const std::string_view number = variable != nullptr ? variable : "";
  int fd = -1;
  std::from_chars(number.begin(), number.end(), fd);
  int type = 0;
  socklen_t size = sizeof type;
  if (getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &size) < 0) {
    throw std::runtime_error("no worker started this program: run it with `paceline run -- ...`");
  }
  fcntl(fd, F_SETFD, FD_CLOEXEC);
  socket_ = Fd(fd);
}

void Channel::Send(std::string_view message, int memory, uint64_t bytes) {
  if (message.size() > kMaxMessageBytes) throw std::length_error("a message is over 32 MiB");
  const FrameHeader header{.message_bytes = static_cast<uint32_t>(message.size()),
                           .payload_bytes = bytes,
                           .shared_offset = bytes > 0 ? 0 : kInlinePayload};
  std::string frame(reinterpret_cast<const char*>(&header), sizeof header);
  frame += message;
  const std::lock_guard lock(sending_);
  for (std::string_view rest = frame; !rest.empty();) {
    iovec data{const_cast<char*>(rest.data()), rest.size()};
    msghdr out{.msg_iov = &data, .msg_iovlen = 1};
    alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> ancillary{};
    if (bytes > 0 && rest.size() == frame.size()) {
      out.msg_control = ancillary.data();
      out.msg_controllen = ancillary.size();
      cmsghdr* rights = CMSG_FIRSTHDR(&out);
      *rights = {CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
      std::memcpy(CMSG_DATA(rights), &memory, sizeof memory);
    }
    const ssize_t count = sendmsg(socket_.get(), &out, MSG_NOSIGNAL);
    if (count < 0 && errno != EINTR) throw std::runtime_error(kWorkerGone);
    if (count > 0) rest.remove_prefix(count);
  }
}

Frame Channel::Receive() {
  const std::lock_guard lock(reading_);
  while (frames_.empty()) {
    AwaitNews();
    ReadFrame();
  }
  Frame frame = std::move(frames_.front());
  frames_.pop_front();
  return frame;
}

uint64_t Channel::CountCancellations() {
  // Whoever has the lock is reading, and counts them.
  if (const std::unique_lock lock(reading_, std::try_to_lock); lock.owns_lock()) {
    while (Poll(socket_, 0)) ReadFrame();
  }
  return cancellations_;
}

void Channel::ReadFrame() {
  Frame frame{.cancellations = cancellations_};
  FrameHeader header;
  ReceiveExactly(&header, sizeof header, frame.memory);
  if (header.magic != kFrameMagic || header.message_bytes > kMaxMessageBytes ||
      (header.payload_bytes > 0) != frame.memory.valid()) {
    throw std::runtime_error("the worker and libpaceline are of different versions");
  }
  frame.offset = header.shared_offset;
  frame.bytes = header.payload_bytes;
  frame.message.resize(header.message_bytes);
  ReceiveExactly(frame.message.data(), frame.message.size(), frame.memory);
  if (IsCancellation(frame.message)) {
    ++cancellations_;
  } else {
    frames_.push_back(std::move(frame));
  }
}

pid_t Channel::peer() const {
  ucred credentials{};
  socklen_t size = sizeof credentials;
  getsockopt(socket_.get(), SOL_SOCKET, SO_PEERCRED, &credentials, &size);
  return credentials.pid;
}

// Waking a core costs more than a small model's step, and a scheduler soon puts trainers that keep
// sleeping on one core. So while waits are short, this gives way to others but stays awake.
void Channel::AwaitNews() {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point soon = Clock::now() + kShortWait;
  // Asleep in recvmsg(), it would also be woken whenever the worker reads.
  while (!Poll(socket_, short_waits_ == kShortWaitsToStayAwake && Clock::now() < soon ? 0 : -1)) {
    sched_yield();
  }
  short_waits_ = Clock::now() < soon ? std::min(short_waits_ + 1, kShortWaitsToStayAwake) : 0;
}

void Channel::ReceiveExactly(void* into, size_t size, Fd& descriptor) {
  for (size_t done = 0; done < size;) {
    iovec rest{static_cast<char*>(into) + done, size - done};
    alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> ancillary{};
    msghdr message{.msg_iov = &rest,
                   .msg_iovlen = 1,
                   .msg_control = ancillary.data(),
                   .msg_controllen = ancillary.size()};
    const ssize_t count = recvmsg(socket_.get(), &message, MSG_CMSG_CLOEXEC);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) throw std::runtime_error(kWorkerGone);
    done += count;
    if (const cmsghdr* header = CMSG_FIRSTHDR(&message); header != nullptr) {
      int fd = -1;
      std::memcpy(&fd, CMSG_DATA(header), sizeof fd);
      descriptor = Fd(fd);
    }
  }
}

}  // namespace paceline::trainer
