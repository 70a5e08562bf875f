#include "io/posix/listener.h"

#include <sys/epoll.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "io/http/tls_record.h"

namespace paceline {
namespace {

constexpr Duration kAcceptPause = std::chrono::milliseconds(100);

}  // namespace

Listener::Listener(EventLoop& loop, Fd socket, std::function<void(Caller)> on_caller)
    : loop_(loop),
      socket_(std::move(socket)),
      watch_(loop, socket_.get(), [this](uint32_t) { Accept(); }),
      on_caller_(std::move(on_caller)) {}

Time Listener::Tidy() {
  const Time now = EventLoop::Now();
  while (!silent_.empty() &&
         (silent_.begin()->second.deadline <= now || silent_.size() > kMaxStrangers)) {
    OnReadable(silent_.begin()->first);  // The loop may have been held up.
  }
  if (accept_again_ <= now) {
    accept_again_ = kNever;
    watch_.SetEvents(EPOLLIN);
  }
  return std::min(accept_again_, silent_.empty() ? kNever : silent_.begin()->second.deadline);
}

void Listener::Accept() {
  Fd socket(accept4(socket_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
  if (!socket.valid()) {
    if (errno == EAGAIN || errno == ECONNABORTED) return;
    // Out of descriptors, most likely. The connection stays ready, so trying on would spin.
    watch_.SetEvents(0);
    accept_again_ = EventLoop::Now() + kAcceptPause;
    return;
  }
  const uint64_t number = ++accepted_;
  Silent& silent = silent_[number];
  silent.socket = std::move(socket);
  silent.deadline = EventLoop::Now() + kTimeToGreet;
  silent.watch.emplace(loop_, silent.socket.get(),
                       [this, number](uint32_t) { OnReadable(number); });
}

void Listener::OnReadable(uint64_t number) {
  auto entry = silent_.extract(number);
  Silent& silent = entry.mapped();
  silent.watch.reset();
  char first = 0;
  if (recv(silent.socket.get(), &first, 1, MSG_PEEK) != 1) return;
  on_caller_({std::move(silent.socket), first == kTlsHandshakeRecord});
}

}  // namespace paceline
