#include "cli/launcher/supervised.h"

#include <sys/socket.h>

#include <utility>

#include "core/base/status_macros.h"
#include "io/posix/socket.h"

namespace paceline {

Supervised::Supervised(EventLoop& loop, std::vector<std::string> command, std::string log_path)
    : loop_(loop), options_{.command = std::move(command), .log_path = std::move(log_path)} {}

absl::Status Supervised::MaybeStart(Time now) {
  if (now < start_at_) return absl::OkStatus();
  start_at_ = kNever;
  auto [ours, theirs] = SocketPair(SOCK_SEQPACKET);
  Child::Options options = options_;
  options.inherit = theirs.get();
  options.command.push_back("--pulse-fd=" + std::to_string(theirs.get()));
  ASSIGN_OR_RETURN(process_, Child::Start(loop_, options, [this](const Child::Exit& exit) {
                     ReadPulses();
                     watch_.reset();
                     exit_ = exit;
                     process_.reset();
                   }));
  pulse_.Clear();
  silent_seconds_ = 0;
  asked_to_stop_ = false;
  socket_ = std::move(ours);
  watch_.emplace(loop_, socket_.get(), [this](uint32_t) { ReadPulses(); });
  return absl::OkStatus();
}

void Supervised::Signal(int signal) const {
  if (running()) process_->Signal(signal);
}

void Supervised::RequestStop() {
  if (running() && !std::exchange(asked_to_stop_, true)) send(socket_.get(), "s", 1, MSG_NOSIGNAL);
}

void Supervised::ReadPulses() {
  while (true) {
    const ssize_t size = recv(socket_.get(), nullptr, 0, MSG_PEEK | MSG_TRUNC);
    if (size == 0) watch_.reset();
    if (size <= 0) return;
    std::string bytes(size, '\0');
    recv(socket_.get(), bytes.data(), bytes.size(), 0);
    pulse_.ParseFromString(bytes);
    silent_seconds_ = 0;
  }
}

}  // namespace paceline
