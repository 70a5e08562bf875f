// A child process that cannot outlive its parent, nor be outlived by its own children.
//
// It leads a process group, and holds the reading end of a pipe that is set up to send that group
// SIGKILL when the writing end closes. The kernel closes that end however the parent dies.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "io/posix/environment.h"
#include "io/posix/event_loop.h"
#include "io/posix/fd.h"

namespace paceline {

class Child {
 public:
  struct Options {
    std::vector<std::string> command;
    EnvironmentChanges environment;
    // Its output is appended here, if that can be done, and otherwise passed to our standard error.
    std::string log_path;
    // Stays open in the child, under the same number.
    int inherit = -1;
  };
  struct Exit {
    int status = 0;   // Negative if a signal ended it.
    std::string how;  // "exited with status 1", "was killed by SIGKILL"
    std::string last_output;

    [[nodiscard]] std::string Describe() const {
      return last_output.empty() ? how : how + ". Its last output:\n" + last_output;
    }
  };

  // `on_exit` is called once, on the loop, and may destroy the child.
  static absl::StatusOr<std::unique_ptr<Child>> Start(EventLoop& loop, const Options& options,
                                                      std::function<void(const Exit&)> on_exit);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  // Kills it and waits for that.
  ~Child();

  void Signal(int signal);
  [[nodiscard]] pid_t pid() const { return pid_; }

 private:
  Child() = default;
  // Ends what is left of the group and returns the leader's wait status.
  int Reap();
  // Passes on what is in the pipe.
  void Relay();
  [[nodiscard]] std::string LastOutput();

  pid_t pid_ = 0;
  bool reaped_ = false;
  // The kernel's count when it started, unless we have killed it ourselves.
  std::optional<uint64_t> earlier_memory_kills_;
  Fd lifeline_;
  Fd log_;  // The file, or else the pipe.
  off_t log_start_ = 0;
  std::optional<Watch> relay_;
  std::string relayed_;  // Its end.
  Fd pidfd_;
  std::optional<Watch> watch_;
};

// The path of this program.
std::string OwnExecutable();

}  // namespace paceline
