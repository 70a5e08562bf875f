// A simulated operating system process: runs one Node, and is its Environment.
//
// Events wait in a mailbox while it is frozen, and reach the node in runs of any length. It may die
// at any moment, even inside a call to its node, which from then on affects nothing.
//
// Work that is counted on its loop takes time there, and more than a heartbeat's is a violation.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "core/runtime/identity.h"
#include "core/runtime/meter.h"
#include "core/runtime/node.h"
#include "sim/task_queue.h"
#include "sim/world.h"

namespace paceline::sim {

class Network;

// A process's end of a link.
class Port {
 public:
  virtual ~Port() = default;

  virtual void Send(const pb::Message& message, Slice payload) = 0;
  [[nodiscard]] virtual bool shares_memory() const = 0;
  // The owner is done with it. What was sent still arrives.
  virtual void Close() = 0;
  // The owner has died. What was sent may be lost, and the other end learns within `notice`.
  virtual void Abort(Duration notice) = 0;
};

// Whether it came from Allocate() with Sharing::kShared.
bool IsShared(const Slice& slice);

class Process final : public Environment {
 public:
  // Is called as an event of its own. There is no status if the process was killed.
  using ExitHandler = std::function<void(Process&, std::optional<ExitStatus>)>;

  Process(World& world, Network& network, SharedFiles& shared_files, Identity identity,
          uint32_t host, ExitHandler on_exit);
  ~Process() override;

  void Run(std::unique_ptr<Node> node);
  // Runs `event` as soon as the process gets to it, and Advance() some time after.
  void Post(std::function<void()> event);
  // For events: ask the node where a payload goes, hand it a whole message, and end a link.
  Slice Place(LinkId link, const pb::Message& message, size_t bytes);
  void Deliver(LinkId link, const pb::Message& message, Slice payload);
  void Lose(LinkId link);

  LinkId Attach(Port& port);
  void Detach(LinkId link) { ports_.erase(link); }

  void Kill(Duration notice = 1ms);
  void Terminate();
  void FreezeUntil(Time time);
  // Only its loop stands still. Its tasks go on, and so do its heartbeats.
  void HoldLoopUntil(Time time);
  // `send` gives the coordinator a heartbeat.
  void SetHeartbeat(std::function<void()> send) { send_heartbeat_ = std::move(send); }

  [[nodiscard]] bool alive() const { return alive_; }
  // It has said that it exits without the checkpoint that it was waiting for.
  [[nodiscard]] bool gave_up() const { return gave_up_; }
  [[nodiscard]] bool frozen() const { return Now() < frozen_until_; }
  [[nodiscard]] Time frozen_until() const { return frozen_until_; }
  [[nodiscard]] const Identity& identity() const { return identity_; }
  [[nodiscard]] pb::Role role() const { return identity_.role; }
  [[nodiscard]] uint32_t host() const { return host_; }
  // Such as "ps-1/7f3a": the end tells it from its replacement.
  [[nodiscard]] const std::string& name() const { return name_; }
  // Needs alive().
  Node& node() { return *node_; }

  [[nodiscard]] Time Now() const override { return world_.now(); }
  [[nodiscard]] double UnixSeconds() const override;
  LinkId Connect(const pb::Endpoints& peer, pb::Transport transport) override;
  void Send(LinkId link, const pb::Message& message, Slice payload) override;
  [[nodiscard]] bool SharesMemory(LinkId link) const override;
  void Close(LinkId link) override;
  Slice Allocate(size_t bytes, Sharing sharing) override;
  std::unique_ptr<BackgroundTask> Submit(std::function<void()> work) override {
    return tasks_.Submit(std::move(work));
  }
  // Its ends of those that are open, to other processes and to its trainers.
  [[nodiscard]] size_t links() const { return ports_.size(); }
  [[nodiscard]] uint64_t loop_bytes() const override { return world_.pace().BytesIn(1ms); }
  [[nodiscard]] uint64_t work_bytes() const override { return tasks_.work_bytes(); }
  void SubmitTransfer(std::function<void()> work) override {
    tasks_.SubmitTransfer(std::move(work));
  }
  SharedFiles& shared_files() override { return shared_files_; }
  void Log(Severity severity, std::string_view text) override;
  Meter& meter() override { return meter_; }
  void Exit(ExitStatus status) override;

 private:
  Meter meter_{*this};  // Before the node, which may hold it.
  void Wake();
  void Work();
  void RunNode();
  void Vouch();
  void SetAlarm();
  void Enter();
  void Leave();
  void Die(std::optional<ExitStatus> status);
  void Trace(std::string_view verb, LinkId link, const pb::Message& message, const Slice& payload);

  World& world_;
  Network& network_;
  SharedFiles& shared_files_;
  Identity identity_;
  uint32_t host_;
  std::string name_;
  ExitHandler on_exit_;

  bool alive_ = true;
  bool gave_up_ = false;
  std::map<LinkId, Port*> ports_;
  uint64_t links_ = 0;
  std::deque<std::function<void()>> mailbox_;
  bool waking_ = false;
  Time frozen_until_{};
  Time held_until_{};
  bool vouching_ = false;
  std::function<void()> send_heartbeat_;
  TaskQueue tasks_{world_, *this};
  Time due_ = kNever;    // When the node wants to advance.
  Time alarm_ = kNever;  // When that is next looked at.
  uint32_t spins_ = 0;
  std::unique_ptr<Node> node_;
};

}  // namespace paceline::sim
