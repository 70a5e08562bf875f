#include "operator/subprocess.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>

#include "io/posix/error.h"
#include "io/posix/fd.h"

namespace paceline::kube {
namespace {

constexpr size_t kMaxOutputBytes = 1 << 20;

absl::StatusOr<pid_t> Spawn(const Subprocess& subprocess, int output) {
  std::vector<std::string> variables = ChangedEnvironment(subprocess.environment);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
  if (!subprocess.reads_our_input) {
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  }
  // A child would inherit the signals that this process blocks or ignores.
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigaddset(&signals, SIGPIPE);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

  std::vector<std::string> command = subprocess.command;
  pid_t pid = 0;
  const int error = posix_spawnp(&pid, command[0].c_str(), &actions, &attributes,
                                 NullTerminated(command).data(), NullTerminated(variables).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) return SystemError("run", command[0], error);
  return pid;
}

}  // namespace

absl::StatusOr<std::string> RunToItsEnd(const Subprocess& subprocess) {
  std::array<int, 2> ends{};
  OrThrow(pipe2(ends.data(), O_CLOEXEC), "pipe2");
  Fd ours(ends[0]);
  const absl::StatusOr<pid_t> pid = Spawn(subprocess, Fd(ends[1]).get());
  if (!pid.ok()) return pid.status();

  std::string output;
  std::array<char, 4096> buffer{};
  while (output.size() <= kMaxOutputBytes) {
    const ssize_t count = read(ours.get(), buffer.data(), buffer.size());
    if (count == 0 || (count < 0 && errno != EINTR)) break;
    if (count > 0) output.append(buffer.data(), count);
  }
  ours = Fd();
  int status = 0;
  while (waitpid(*pid, &status, 0) < 0 && errno == EINTR) {
  }
  if (status == 0) return output;
  return absl::FailedPreconditionError(
      WIFEXITED(status)
          ? fmt::format("{} exited with status {}", subprocess.command[0], WEXITSTATUS(status))
          : fmt::format("{} was killed by signal {}", subprocess.command[0], WTERMSIG(status)));
}

}  // namespace paceline::kube
