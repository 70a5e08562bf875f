#include "services/host/status_board.h"

#include <fcntl.h>
#include <sys/socket.h>

#include <utility>

#include "core/base/types.h"

namespace paceline {
namespace {

constexpr Duration kPulseInterval = std::chrono::seconds(1);

}  // namespace

StatusBoard::StatusBoard(Fd supervisor) : supervisor_(std::move(supervisor)) {
  if (!supervisor_.valid()) return;
  fcntl(supervisor_.get(), F_SETFD, FD_CLOEXEC);
  heart_ = std::jthread([this](const std::stop_token& stop) { Beat(stop); });
}

void StatusBoard::Post(pb::Pulse pulse, pb::Readings readings, bool urgent) {
  auto notice = std::make_shared<const Notice>(Notice{std::move(pulse), std::move(readings)});
  const std::scoped_lock lock(mutex_);
  notice_.swap(notice);
  posted_.notify_all();
  if (urgent && supervisor_.valid()) SendLocked(/*only_news=*/true);
}

void StatusBoard::SetStuck(std::string what) {
  const std::scoped_lock lock(mutex_);
  stuck_ = std::move(what);
}

std::string StatusBoard::stuck() const {
  const std::scoped_lock lock(mutex_);
  return stuck_;
}

std::shared_ptr<const StatusBoard::Notice> StatusBoard::notice() const {
  std::unique_lock lock(mutex_);
  posted_.wait_for(lock, kPulseInterval, [&] { return notice_->pulse.has_status(); });
  return notice_;
}

void StatusBoard::Beat(const std::stop_token& stop) {
  std::condition_variable_any never;
  std::unique_lock lock(mutex_);
  while (!never.wait_for(lock, stop, kPulseInterval, [&] { return stop.stop_requested(); })) {
    SendLocked(/*only_news=*/false);
  }
}

void StatusBoard::SendLocked(bool only_news) {
  pb::Pulse pulse = notice_->pulse;
  pulse.set_stuck(stuck_);
  std::string bytes = pulse.SerializeAsString();
  if (only_news && bytes == sent_) return;
  // A supervisor that is not reading must not hold the job up. The next beat says it all again.
  send(supervisor_.get(), bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
  sent_ = std::move(bytes);
}

}  // namespace paceline
