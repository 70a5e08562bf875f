// The border between the protocol and the world.
//
// Each role is a Node: a state machine with no I/O, threads or clock of its own. The services give
// it an Environment of sockets and shared memory, and the simulator gives it one of faults. One
// thread makes all calls in both directions, and an Environment never calls back from inside a
// call. Only the work of background tasks and transfers runs on others.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>

#include "core/base/types.h"
#include "core/runtime/buffer.h"
#include "core/runtime/timeouts.h"
#include "proto/protocol.pb.h"

namespace paceline {

namespace pb {
class Readings;
class Status;
}  // namespace pb

class Meter;
class SharedFiles;

// Names a connection to another process. Never used twice.
enum class LinkId : uint64_t { kNone = 0 };

enum class Sharing : uint8_t {
  kPrivate,
  kShared,  // May be the payload of a message to a process on the same host.
};

enum class Severity : uint8_t { kInfo, kWarning };

// Work that has been handed to the environment. Destroying this drops work that has not begun, and
// waits for work that has.
class BackgroundTask {
 public:
  virtual ~BackgroundTask() = default;
  [[nodiscard]] virtual bool done() const = 0;
};

class Environment {
 public:
  virtual ~Environment() = default;

  [[nodiscard]] virtual Time Now() const = 0;
  [[nodiscard]] virtual double UnixSeconds() const = 0;

  // Returns at once. Messages wait for the connection, and a failure arrives as OnClosed().
  virtual LinkId Connect(const pb::Endpoints& peer, pb::Transport transport) = 0;

  // The payload is lent: the receiver may read it at any later time, or keep it. So a sender
  // changes those bytes only once the message can no longer count. A closed link drops the message.
  virtual void Send(LinkId link, const pb::Message& message, Slice payload) = 0;
  void Send(LinkId link, const pb::Message& message) { Send(link, message, {}); }

  // Whether a payload in shared memory crosses this link without being copied.
  [[nodiscard]] virtual bool SharesMemory(LinkId link) const = 0;

  // After this the link causes no event and writes to no memory.
  virtual void Close(LinkId link) = 0;

  // Zeroed memory for tensors.
  virtual Slice Allocate(size_t bytes, Sharing sharing) = 0;

  // For core/runtime/background.h. Tasks run beside the loop, one at a time and in order, and the
  // node is advanced after each. Their work makes no call to the environment.
  virtual std::unique_ptr<BackgroundTask> Submit(std::function<void()> work) = 0;
  // The most bytes that the loop may work through at a time: about a millisecond's worth.
  [[nodiscard]] virtual uint64_t loop_bytes() const = 0;
  // All that background tasks have counted so far.
  [[nodiscard]] virtual uint64_t work_bytes() const = 0;

  // For core/runtime/transfer.h. Transfers run beside the loop, the tasks and each other, and the
  // node is advanced after each.
  virtual void SubmitTransfer(std::function<void()> work) = 0;
  // For the work of transfers, which it outlives.
  virtual SharedFiles& shared_files() = 0;

  virtual void Log(Severity severity, std::string_view text) = 0;
  virtual Meter& meter() = 0;

  // Ends the process after a short try to deliver what was sent. No event follows.
  virtual void Exit(ExitStatus status) = 0;
};

// Events record what happened; Advance() acts on it.
class Node {
 public:
  virtual ~Node() = default;

  // A message's payload is about to be copied in: returns where to, or nothing to drop the message.
  // Not called for a payload in shared memory, so OnMessage() must check for itself.
  virtual Slice Place(LinkId link, const pb::Message& message, size_t bytes) = 0;
  // Only whole messages arrive.
  virtual void OnMessage(LinkId link, const pb::Message& message, Slice payload) = 0;
  virtual void OnClosed(LinkId link) = 0;
  // The process has been asked to exit.
  virtual void OnTerminate() = 0;

  // Does whatever has become possible. Called at the start, after any run of events, and by the
  // time that it returns.
  virtual Time Advance() = 0;

  virtual void Describe(pb::Status& status) const = 0;
  // Adds what the meter does not know.
  virtual void Measure(pb::Readings& /*readings*/) const {}
  // The job's, once it knows them.
  [[nodiscard]] virtual Timeouts timeouts() const { return Timeouts(); }
};

// Keeps the messages of other jobs, generations and groups out.
struct Fence {
  uint64_t job = 0;
  Generation generation{};
  uint64_t group = 0;  // 0 for any.
  uint32_t chunk = 0;  // Of the server that it stamps messages for. It keeps none out.

  [[nodiscard]] Fence Within(uint64_t number) const { return {job, generation, number}; }
  [[nodiscard]] Fence To(uint32_t servers_chunk) const {
    return {job, generation, group, servers_chunk};
  }
  [[nodiscard]] pb::Message Stamp() const {
    pb::Message message;
    message.set_job(job);
    message.set_generation(generation);
    message.set_group(group);
    message.set_chunk(chunk);
    return message;
  }
  [[nodiscard]] bool Admits(const pb::Message& message) const {
    return message.job() == job && message.generation() == generation &&
           (group == 0 || message.group() == group);
  }
  bool operator==(const Fence&) const = default;
};

}  // namespace paceline
