// Accepts connections, and hands each on once its first byte has shown whether it speaks TLS.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>

#include "io/posix/event_loop.h"
#include "io/posix/fd.h"

namespace paceline {

// How long a new connection may take to say who it is, and how many may be at that.
inline constexpr Duration kTimeToGreet = std::chrono::seconds(5);
inline constexpr size_t kMaxStrangers = 4096;

class Listener {
 public:
  struct Caller {
    Fd socket;  // Nothing has been read from it.
    bool tls = false;
  };

  Listener(EventLoop& loop, Fd socket, std::function<void(Caller)> on_caller);

  // Call after each turn of the loop, and by the time that it returns. Closes connections that
  // have stayed silent.
  Time Tidy();

 private:
  struct Silent {
    Fd socket;
    Time deadline;
    std::optional<Watch> watch;
  };

  void Accept();
  void OnReadable(uint64_t number);

  EventLoop& loop_;
  Fd socket_;
  Watch watch_;
  std::function<void(Caller)> on_caller_;
  Time accept_again_ = kNever;
  uint64_t accepted_ = 0;
  std::map<uint64_t, Silent> silent_;  // Oldest first.
};

}  // namespace paceline
