#include "services/host/status_board.h"

#include <fcntl.h>
#include <sys/socket.h>

#include <utility>

#include "core/node/membership.h"

namespace paceline {

StatusBoard::StatusBoard(Fd supervisor) : supervisor_(std::move(supervisor)) {
  if (!supervisor_.valid()) return;
  fcntl(supervisor_.get(), F_SETFD, FD_CLOEXEC);
  heart_ = std::jthread([this](const std::stop_token& stop) { Beat(stop); });
}

void StatusBoard::Post(pb::Pulse pulse, bool urgent) {
  const std::scoped_lock lock(mutex_);
  pulse_ = std::move(pulse);
  posted_.notify_all();
  if (urgent && supervisor_.valid()) SendLocked(/*only_news=*/true);
}

pb::Status StatusBoard::status() const {
  std::unique_lock lock(mutex_);
  posted_.wait_for(lock, kHeartbeat, [&] { return pulse_.has_status(); });
  return pulse_.status();
}

void StatusBoard::Beat(const std::stop_token& stop) {
  std::condition_variable_any never;
  std::unique_lock lock(mutex_);
  while (!never.wait_for(lock, stop, kHeartbeat, [&] { return stop.stop_requested(); })) {
    if (pulse_.has_status()) SendLocked(/*only_news=*/false);
  }
}

void StatusBoard::SendLocked(bool only_news) {
  std::string bytes = pulse_.SerializeAsString();
  if (only_news && bytes == sent_) return;
  // A supervisor that is not reading must not hold the job up. The next beat says it all again.
  send(supervisor_.get(), bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
  sent_ = std::move(bytes);
}

}  // namespace paceline
