// A process's latest status, for threads that must not wait for the event loop: probes and scrapes
// are answered from here even while the loop is held up.
//
// With a supervisor's socket, it also sends the status there, at least once a second, and until
// there is one a mere sign of life.
#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

#include "io/posix/fd.h"
#include "proto/status.pb.h"

namespace paceline {

class StatusBoard {
 public:
  struct Notice {
    pb::Pulse pulse;
    pb::Readings readings;
  };

  explicit StatusBoard(Fd supervisor);

  // If `urgent` and news, the supervisor has it on return.
  void Post(pb::Pulse pulse, pb::Readings readings, bool urgent);
  // What has made no progress for too long, or nothing.
  void SetStuck(std::string what);
  [[nodiscard]] std::string stuck() const;
  // The servers listen a moment before there is anything to say, so these wait for the first post.
  [[nodiscard]] std::shared_ptr<const Notice> notice() const;
  [[nodiscard]] pb::Status status() const { return notice()->pulse.status(); }

 private:
  void Beat(const std::stop_token& stop);
  void SendLocked(bool only_news);

  Fd supervisor_;
  mutable std::mutex mutex_;
  mutable std::condition_variable posted_;
  // Guarded by mutex_, which a reader holds only to copy the pointer.
  std::shared_ptr<const Notice> notice_ = std::make_shared<Notice>();
  std::string stuck_;  // Guarded by mutex_.
  std::string sent_;   // Guarded by mutex_.
  std::jthread heart_;
};

}  // namespace paceline
