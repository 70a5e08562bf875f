// Who is in the job: for each role and index, the one process that plays it, and its last report.
//
// A process that claims a taken place replaces its holder, who is retired for good. So one that was
// given up for dead cannot wake and displace its replacement.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "core/runtime/node.h"
#include "proto/insight.pb.h"
#include "proto/storage.pb.h"

namespace paceline {

namespace pb {
class Members;
}

struct Member {
  LinkId link = LinkId::kNone;
  pb::Report report;
  Generation generation{};  // That the report is about.
  Time heard{};             // By a report or a heartbeat.
  Time reported{};
  Time busy_until{};  // Its loop has lately been too busy to report.
  Time gone_at{};     // When its link closed.
  Duration longest_silence{};
  // What it has been sent on this link.
  uint64_t plan_sequence = 0;
  uint64_t probe = 0;
  std::string durable;
  bool dismissed = false;
  bool fell_silent = false;   // Before its link closed.
  bool unresponsive = false;  // It has failed to answer a probe, and has said nothing since.

  [[nodiscard]] bool connected() const { return link != LinkId::kNone; }
  // It has been asked to exit, or its trainers do not fit the job and it will be turned away.
  [[nodiscard]] bool departs() const { return report.leaving() || !report.refusal().empty(); }
  [[nodiscard]] std::string Name() const;
};

class Members {
 public:
  Members(Environment& env, const pb::JobState& state);

  // Returns the sender, unless it was dismissed or its report is out of date.
  const Member* OnReport(LinkId link, const pb::Message& message);
  // A report may be waiting behind whatever has come on that link.
  void OnTraffic(LinkId link);
  // It is alive, though its loop is late with a report.
  void OnHeartbeat(pb::Role role, uint32_t index, uint64_t instance);
  // That connected member has not answered a probe in time.
  void OnUnresponsive(const Member& member);
  void OnClosed(LinkId link);
  // Call often. Time for which the coordinator itself stood still counts as nobody's silence.
  void Tick();

  // Asks that connected member for a report at once.
  void Probe(const Member& member);
  // Whether every server that answers has reported since the last server was lost. Otherwise the
  // news that its copy of a chunk is whole may still be on its way.
  [[nodiscard]] bool AreServersUpToDate() const;
  // Has those that are not report again.
  void ProbeServers();

  void Dismiss(LinkId link, ExitStatus status, const std::string& reason);
  // Does nothing if that connected member has been dismissed on its present link.
  void DismissOnce(const Member& member, ExitStatus status, const std::string& reason);

  // Who has come, gone or been restarted since the last call.
  std::vector<pb::Event> TakeEvents() { return std::exchange(events_, {}); }

  // Null unless that is a member's link.
  [[nodiscard]] const Member* At(LinkId link) const;
  // Null unless that server is connected.
  [[nodiscard]] const Member* Server(uint32_t index) const;
  [[nodiscard]] bool HasSeenServer(uint32_t index) const {
    return members_.contains({pb::ROLE_PS, index});
  }
  // Whoever last had that place, even if it is gone. Null if none has.
  [[nodiscard]] const Member* Worker(uint32_t index) const;
  // The first connected worker that passes the test, or null.
  const Member* FindWorker(const std::function<bool(const Member&)>& test) const;
  void ForEachConnected(const std::function<void(Member&)>& visit);
  [[nodiscard]] uint32_t ConnectedWorkers() const;
  [[nodiscard]] bool IsSilent(const Member& member) const {
    return member.unresponsive || HasMissedHeartbeats(member);
  }

  // The names of those that have been silent for as long as their supervisor should wait.
  [[nodiscard]] std::vector<std::string> Frozen() const;

  // It gives heartbeats, but its loop has not reported for as long as would otherwise be silence.
  [[nodiscard]] bool IsHeldUp(const Member& member) const {
    return member.heard - member.reported > timeouts_.silence;
  }
  // Its loop is held up or has just been, so what it and others say of lateness proves nothing.
  [[nodiscard]] bool IsBusy(const Member& member) const { return last_tick_ < member.busy_until; }
  // Whether that process is known, or has to be taken, to have ended. Silence does not show that:
  // it takes a replacement, a farewell, or a link that closes and is not opened again.
  [[nodiscard]] bool IsPresumedDead(pb::Role role, uint32_t index, uint64_t instance) const;
  // The coordinator is so new that living members of the last one may not have dialled it yet.
  [[nodiscard]] bool MayYetDial() const { return last_tick_ - started_ <= timeouts_.silence; }
  // When any member's vitals last showed work in hand.
  [[nodiscard]] Time last_worked() const { return last_worked_; }
  [[nodiscard]] const Timeouts& timeouts() const { return timeouts_; }

  // The most recent ones, oldest first.
  [[nodiscard]] const std::vector<uint64_t>& retired() const { return retired_; }
  void Describe(pb::Members& out) const;

 private:
  using Place = std::pair<pb::Role, uint32_t>;

  // Why the sender may not join, with the status to exit with.
  [[nodiscard]] std::pair<ExitStatus, std::string> Objection(const pb::Message& message) const;
  [[nodiscard]] bool HasMissedHeartbeats(const Member& member) const;
  void Hear(Member& member);
  void NoteArrival(const Member& holder, const pb::Report& report);
  void NoteRestarts(const pb::Report& before, const pb::Report& now);
  void Retire(Member& member);
  void Disconnect(Member& member);

  Environment& env_;
  Timeouts timeouts_;
  uint64_t job_;
  uint32_t servers_;
  uint32_t workers_;  // In the spec, which scaling leaves behind.
  std::map<Place, Member> members_;
  std::map<LinkId, Place> places_;
  std::vector<uint64_t> retired_;
  std::vector<pb::Event> events_;
  uint64_t losses_ = 0;  // Of servers and their links. It numbers the probes.
  Time started_;
  Time last_tick_;
  Time last_worked_{};
};

}  // namespace paceline
