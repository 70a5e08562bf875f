#include "io/posix/child.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <utility>

#include "core/base/utf8.h"
#include "core/spec/bytes.h"
#include "io/posix/error.h"
#include "io/posix/memory.h"

namespace paceline {
namespace {

constexpr off_t kLastOutputBytes = 4096;
constexpr size_t kPipeBytes = 64 << 10;

struct Pipe {
  Pipe() {
    std::array<int, 2> ends{};
    OrThrow(pipe2(ends.data(), O_CLOEXEC), "pipe2");
    read = Fd(ends[0]);
    write = Fd(ends[1]);
  }
  Fd read;
  Fd write;
};

// Runs between fork and exec, where other threads' locks may be held: system calls only.
void PrepareChild(int lifeline, int log, int inherit) {
  setpgid(0, 0);
  fcntl(lifeline, F_SETOWN, -getpid());
  fcntl(lifeline, F_SETSIG, SIGKILL);
  fcntl(lifeline, F_SETFL, O_ASYNC);
  fcntl(lifeline, F_SETFD, 0);
  if (inherit >= 0) fcntl(inherit, F_SETFD, 0);
  dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  dup2(log, STDOUT_FILENO);
  dup2(log, STDERR_FILENO);
  signal(SIGPIPE, SIG_DFL);
  sigset_t none;
  sigemptyset(&none);
  pthread_sigmask(SIG_SETMASK, &none, nullptr);
}

// The kernel counts its kills, and does not say whose they were. Each explains one death at most.
bool ClaimMemoryKill(uint64_t earlier_kills) {
  static uint64_t explained = 0;
  explained = std::max(explained, earlier_kills);
  if (OutOfMemoryKills() <= explained) return false;
  ++explained;
  return true;
}

Child::Exit ExitOf(int wait_status, std::optional<uint64_t> earlier_memory_kills) {
  if (WIFEXITED(wait_status)) {
    return {WEXITSTATUS(wait_status),
            fmt::format("exited with status {}", WEXITSTATUS(wait_status))};
  }
  const int signal = WTERMSIG(wait_status);
  if (signal == SIGKILL && earlier_memory_kills && ClaimMemoryKill(*earlier_memory_kills)) {
    return {-signal, fmt::format("ran out of memory, of which its container or machine has {}",
                                 FormatBytes(MemoryLimit()))};
  }
  const char* name = sigabbrev_np(signal);
  return {-signal,
          fmt::format("was killed by SIG{}", name != nullptr ? name : std::to_string(signal))};
}

}  // namespace

absl::StatusOr<std::unique_ptr<Child>> Child::Start(EventLoop& loop, const Options& options,
                                                    std::function<void(const Exit&)> on_exit) {
  std::vector<std::string> command = options.command;
  std::vector<std::string> environment = ChangedEnvironment(options.environment);
  const std::vector<char*> argv = NullTerminated(command);
  const std::vector<char*> envp = NullTerminated(environment);
  Fd log(open(options.log_path.c_str(), O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
  const off_t log_start = lseek(log.get(), 0, SEEK_END);
  Pipe output;
  Pipe lifeline;
  Pipe exec_error;

  const uint64_t memory_kills = OutOfMemoryKills();
  const pid_t pid = fork();
  if (pid < 0) return SystemError("run", command[0]);
  if (pid == 0) {
    PrepareChild(lifeline.read.get(), (log.valid() ? log : output.write).get(), options.inherit);
    execvpe(argv[0], argv.data(), envp.data());
    const int error = errno;
    _exit(write(exec_error.write.get(), &error, sizeof error) < 0 ? 126 : 127);
  }

  std::unique_ptr<Child> child(new Child());
  child->pid_ = pid;
  child->earlier_memory_kills_ = memory_kills;
  child->lifeline_ = std::move(lifeline.write);
  if (log.valid()) {
    child->log_ = std::move(log);
    child->log_start_ = log_start;
  } else {
    child->log_ = std::move(output.read);
    fcntl(child->log_.get(), F_SETFL, O_NONBLOCK);
    child->relay_.emplace(loop, child->log_.get(),
                          [self = child.get()](uint32_t) { self->Relay(); });
  }
  exec_error.write = Fd();
  if (int error = 0; read(exec_error.read.get(), &error, sizeof error) > 0) {
    return SystemError("run", command[0], error);
  }
  child->pidfd_ = Fd(static_cast<int>(syscall(SYS_pidfd_open, pid, 0)));
  if (!child->pidfd_.valid()) return SystemError("watch", command[0]);
  child->watch_.emplace(loop, child->pidfd_.get(),
                        [self = child.get(), on_exit = std::move(on_exit)](uint32_t) {
                          self->watch_.reset();
                          Exit exit = ExitOf(self->Reap(), self->earlier_memory_kills_);
                          exit.last_output = self->LastOutput();
                          on_exit(exit);
                        });
  return child;
}

Child::~Child() {
  if (!reaped_) Reap();
}

void Child::Signal(int signal) {
  if (signal == SIGKILL) earlier_memory_kills_.reset();
  if (!reaped_) kill(pid_, signal);
}

int Child::Reap() {
  // Until the wait, the pid cannot have become another process's.
  kill(-pid_, SIGKILL);
  kill(pid_, SIGKILL);
  int status = 0;
  waitpid(pid_, &status, 0);
  reaped_ = true;
  return status;
}

void Child::Relay() {
  std::string text(kPipeBytes, '\0');
  const ssize_t count = read(log_.get(), text.data(), text.size());
  if (count == 0) relay_.reset();
  if (count <= 0) return;
  text.resize(count);
  std::fwrite(text.data(), 1, text.size(), stderr);
  relayed_ += text;
  relayed_.erase(0, std::max<off_t>(std::ssize(relayed_) - kLastOutputBytes, 0));
}

std::string Child::LastOutput() {
  if (relay_) Relay();
  std::string text = relayed_;
  if (const off_t end = lseek(log_.get(), 0, SEEK_END); end > log_start_) {
    text.resize(std::min(end - log_start_, kLastOutputBytes));
    const off_t from = end - std::ssize(text);
    text.resize(std::max<ssize_t>(pread(log_.get(), text.data(), text.size(), from), 0));
  }
  const bool cut = std::ssize(text) == kLastOutputBytes;
  text.erase(text.find_last_not_of('\n') + 1);
  if (cut) text.erase(0, text.find('\n') + 1);
  return ValidUtf8(text);
}

std::string OwnExecutable() { return std::filesystem::read_symlink("/proc/self/exe"); }

}  // namespace paceline
