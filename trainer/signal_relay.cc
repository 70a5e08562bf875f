#include "trainer/signal_relay.h"

#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>

namespace paceline::trainer {
namespace {

std::atomic<pid_t> relaying_process;
std::atomic<pid_t> relay_target;

void Relay(int signal) {
  const int error = errno;
  if (getpid() != relaying_process || kill(relay_target, SIGTERM) < 0) {
    std::signal(signal, SIG_DFL);
    std::raise(signal);
  }
  errno = error;
}

void ReplaceHandlers(sighandler_t expected, sighandler_t handler) {
  for (const int signal : {SIGTERM, SIGHUP}) {
    struct sigaction action = {};
    sigaction(signal, nullptr, &action);
    if (action.sa_handler == expected) std::signal(signal, handler);
  }
}

}  // namespace

SignalRelay::SignalRelay(pid_t worker) {
  relaying_process = getpid();
  relay_target = worker;
  // A trainer in a process namespace of its own cannot name its worker.
  if (worker > 0) ReplaceHandlers(SIG_DFL, Relay);
}

SignalRelay::~SignalRelay() { ReplaceHandlers(Relay, SIG_DFL); }

}  // namespace paceline::trainer
