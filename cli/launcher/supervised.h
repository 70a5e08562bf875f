// One role's process under `paceline run`, across its restarts: runs it, and listens to its pulse.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "io/posix/child.h"
#include "io/posix/event_loop.h"
#include "proto/status.pb.h"

namespace paceline {

class Supervised {
 public:
  // `command` gets a --pulse-fd added. The first start is due at once.
  Supervised(EventLoop& loop, std::vector<std::string> command, std::string log_path);

  // Starts it if that is due.
  absl::Status MaybeStart(Time now);
  void StartAt(Time time) { start_at_ = time; }
  [[nodiscard]] Time start_at() const { return start_at_; }

  // Each exit is returned once. No start is due after it.
  std::optional<Child::Exit> TakeExit() { return std::exchange(exit_, std::nullopt); }
  void Signal(int signal) const;
  // Asks a coordinator to stop its job. The request waits for one that is still starting.
  void RequestStop();
  // Call once a second. Counting calls, not time, keeps a suspended launcher from blaming others.
  void Tick() { silent_seconds_ += running() ? 1 : 0; }

  [[nodiscard]] bool running() const { return process_ != nullptr; }
  // It runs, and its servers are up.
  [[nodiscard]] bool listening() const { return running() && pulse_.has_status(); }
  [[nodiscard]] pid_t pid() const { return process_->pid(); }
  [[nodiscard]] int silent_seconds() const { return silent_seconds_; }
  // The last one, which outlives the process until the next starts.
  [[nodiscard]] const pb::Pulse& pulse() const { return pulse_; }

 private:
  void ReadPulses();

  EventLoop& loop_;
  Child::Options options_;
  Time start_at_{};
  std::unique_ptr<Child> process_;
  Fd socket_;
  std::optional<Watch> watch_;
  pb::Pulse pulse_;
  int silent_seconds_ = 0;
  bool asked_to_stop_ = false;
  std::optional<Child::Exit> exit_;
};

}  // namespace paceline
