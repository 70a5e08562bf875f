#include "io/posix/event_loop.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <utility>

#include "io/posix/error.h"

namespace paceline {
namespace {

Fd BlockTerminationSignals() {
  sigset_t set;
  sigemptyset(&set);
  sigaddset(&set, SIGINT);
  sigaddset(&set, SIGTERM);
  struct sigaction hangup = {};
  sigaction(SIGHUP, nullptr, &hangup);
  if (hangup.sa_handler != SIG_IGN) sigaddset(&set, SIGHUP);
  pthread_sigmask(SIG_BLOCK, &set, nullptr);
  return Fd(OrThrow(signalfd(-1, &set, SFD_NONBLOCK | SFD_CLOEXEC), "signalfd"));
}

}  // namespace

EventLoop::EventLoop() : epoll_(OrThrow(epoll_create1(EPOLL_CLOEXEC), "epoll_create1")) {}

void EventLoop::RunOnce(Time deadline, const std::function<void()>& on_wake) {
  const Duration wait = std::clamp<Duration>(deadline - Now(), {}, std::chrono::hours(1));
  const auto milliseconds = std::chrono::ceil<std::chrono::milliseconds>(wait).count();
  std::array<epoll_event, 64> events;
  const int count =
      epoll_wait(epoll_.get(), events.data(), events.size(), static_cast<int>(milliseconds));
  on_wake();
  for (int i = 0; i < count; ++i) {
    const uint64_t id = events[i].data.u64;
    const auto found = handlers_.find(id);
    if (found == handlers_.end()) continue;  // An earlier handler has ended this watch.
    const auto handler = found->second;
    (*handler)(events[i].events);
  }
}

Watch::Watch(EventLoop& loop, int fd, std::function<void(uint32_t)> handler)
    : loop_(loop), fd_(fd), id_(++loop.last_id_), events_(EPOLLIN) {
  epoll_event event{.events = events_, .data = {.u64 = id_}};
  OrThrow(epoll_ctl(loop_.epoll_.get(), EPOLL_CTL_ADD, fd_, &event), "epoll_ctl");
  loop_.handlers_[id_] = std::make_shared<std::function<void(uint32_t)>>(std::move(handler));
}

Watch::~Watch() {
  epoll_ctl(loop_.epoll_.get(), EPOLL_CTL_DEL, fd_, nullptr);
  loop_.handlers_.erase(id_);
}

void Watch::SetEvents(uint32_t events) {
  if (std::exchange(events_, events) == events) return;
  epoll_event event{.events = events_, .data = {.u64 = id_}};
  OrThrow(epoll_ctl(loop_.epoll_.get(), EPOLL_CTL_MOD, fd_, &event), "epoll_ctl");
}

Mailbox::Mailbox(EventLoop& loop)
    : wake_(OrThrow(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC), "eventfd")),
      watch_(loop, wake_.get(), [this](uint32_t) { Drain(); }) {}

void Mailbox::Post(std::function<void()> work) {
  std::unique_lock lock(mutex_);
  queue_.push_back(std::move(work));
  const bool first = queue_.size() == 1;
  lock.unlock();
  if (first) eventfd_write(wake_.get(), 1);
}

void Mailbox::Drain() {
  eventfd_t ignored = 0;
  eventfd_read(wake_.get(), &ignored);
  std::unique_lock lock(mutex_);
  const auto batch = std::exchange(queue_, {});
  lock.unlock();
  for (const auto& work : batch) work();
}

TerminationSignals::TerminationSignals(EventLoop& loop, std::function<void(int signal)> handler)
    : signals_(BlockTerminationSignals()),
      watch_(loop, signals_.get(), [this, handler = std::move(handler)](uint32_t) {
        signalfd_siginfo info{};
        while (read(signals_.get(), &info, sizeof info) > 0)
          handler(static_cast<int>(info.ssi_signo));
      }) {}

}  // namespace paceline
