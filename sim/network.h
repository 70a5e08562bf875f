// The links between processes, as unkind as the protocol allows them to be.
//
// Messages may be delayed, repeated and reordered, and a link may stall, or end at any byte, with
// each end finding out in its own time. Payloads are lent. Over shared memory the receiver gets the
// sender's own bytes; otherwise they are read only when they arrive, in two halves.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "sim/process.h"
#include "sim/world.h"

namespace paceline::sim {

class Network {
 public:
  // The chances, for each message, of being held up with all behind it, overtaken, and repeated.
  struct Weather {
    double delay = 0;
    double reorder = 0;
    double repeat = 0;
    Duration longest_delay = 1ms;
  };

  Network(World& world, uint32_t hosts);
  ~Network();

  // Takes the address over from whoever had it.
  void Listen(Process& process);
  LinkId Connect(Process& from, const std::string& address, pb::Transport transport);

  // Whether a call from one to the other would get through at this moment.
  [[nodiscard]] bool Connects(const Process& from, const Process& to) const;
  // Whether a link from `from` is open at `at`, and has brought it something.
  [[nodiscard]] bool HasLink(const Process& at, const Process& from) const;

  void SetWeather(Weather weather) { weather_ = weather; }
  // Each picks one of the process's links, and returns false if it has none. With `receiving`, only
  // a link that is in the middle of a payload will do.
  bool CutLink(const Process& process, bool receiving);
  bool StallLink(const Process& process, Time until);
  // Every link that is open between the two.
  void StallLinks(const Process& one, const Process& other, Time until);
  // Nothing gets in or out of the host for a while. Its links break, or else wait.
  void Partition(uint32_t host, Time until, bool breaks);

 private:
  class End;
  struct Link;
  struct Host {
    Time stalled_until{};
    Time broken_until{};
  };

  void Accept(Link& link, const std::string& address);
  void Cut(Link& link);
  Link* PickLink(const Process& process, bool receiving);
  Duration Latency();
  Duration MaybeDelay(double chance);

  World& world_;
  Weather weather_;
  std::vector<Host> hosts_;
  std::map<std::string, Process*> listeners_;
  std::vector<std::unique_ptr<Link>> links_;
};

}  // namespace paceline::sim
