// A process's latest status, for threads that must not wait for the event loop: probes and scrapes
// are answered from here even while a large step or a slow disk holds the loop up.
//
// With a supervisor's socket, it also sends the status there, at least once a second.
#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

#include "io/posix/fd.h"
#include "proto/status.pb.h"

namespace paceline {

class StatusBoard {
 public:
  explicit StatusBoard(Fd supervisor);

  // If `urgent` and news, the supervisor has it on return.
  void Post(pb::Pulse pulse, bool urgent);
  // The servers listen a moment before there is anything to say, so this waits for the first post.
  [[nodiscard]] pb::Status status() const;

 private:
  void Beat(const std::stop_token& stop);
  void SendLocked(bool only_news);

  Fd supervisor_;
  mutable std::mutex mutex_;
  mutable std::condition_variable posted_;
  pb::Pulse pulse_;   // Guarded by mutex_.
  std::string sent_;  // Guarded by mutex_.
  std::jthread heart_;
};

}  // namespace paceline
