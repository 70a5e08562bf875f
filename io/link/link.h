// A connection that carries frames. A transport derives from it and moves the bytes; the framing,
// the queue and the rules for closing are here. All calls belong to the event loop's thread.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <deque>
#include <span>
#include <string>
#include <string_view>

#include "core/runtime/meter.h"
#include "core/runtime/node.h"
#include "io/link/frame_reader.h"

namespace paceline {

enum class Medium : uint8_t { kSharedMemory, kTcp, kGrpc };
inline constexpr std::array<std::string_view, 3> kMediumNames = {"shm", "tcp", "grpc"};

// Bytes of frames, with payloads whether copied or shared. Any thread may read them.
struct Traffic {
  std::atomic<uint64_t> sent;
  std::atomic<uint64_t> received;
};

class Link : private FrameReader::Sink {
 public:
  class Owner {
   public:
    virtual ~Owner() = default;
    // As in Node. They may close the link, but must not destroy it.
    virtual Slice Place(LinkId link, const pb::Message& message, size_t bytes) = 0;
    virtual void OnMessage(LinkId link, const pb::Message& message, Slice payload) = 0;
    // The link has closed by itself. May come from inside Send().
    virtual void OnBroken(LinkId link, const absl::Status& why) = 0;
    virtual Traffic& traffic(Medium medium) = 0;
    // Is kept for as long as that message's payload is being copied.
    virtual Meter::Hold Carry(const pb::Message& /*message*/) { return {}; }
  };

  Link(Owner& owner, LinkId id, Medium medium);

  void Send(const pb::Message& message, Slice payload);
  // Drops whatever is queued or half read. The owner hears nothing more.
  void Close();

  [[nodiscard]] Medium medium() const { return medium_; }
  void set_limits(FrameReader::Limits limits) { reader_.set_limits(limits); }
  // Everything that was sent has left this process.
  [[nodiscard]] virtual bool flushed() const { return queue_.empty(); }
  // Delivers what has arrived, without waiting for the loop.
  virtual void Drain() {}

 protected:
  struct Frame {
    std::string head;  // The header and the message.
    Slice payload;
    bool shared = false;  // The payload's descriptor travels, and not its bytes.
    Meter::Hold hold;
    size_t sent = 0;

    // What is left to send of the head and of the payload.
    [[nodiscard]] std::span<const std::byte> rest_of_head() const;
    [[nodiscard]] Slice rest_of_payload() const;
  };

  // Sends as much of the queue as can go without waiting.
  virtual void Flush() = 0;
  virtual void Disconnect() = 0;
  // Fails, unless the transport can pass descriptors.
  absl::StatusOr<Slice> TakeSharedMemory() override;

  // That many bytes from the front of the queue have gone.
  void OnSent(size_t bytes);
  // Closes the link and tells the owner, unless `status` is OK.
  void Check(const absl::Status& status);

  [[nodiscard]] bool closed() const { return closed_; }
  [[nodiscard]] const std::deque<Frame>& queue() const { return queue_; }
  FrameReader& reader() { return reader_; }

 private:
  Slice Place(const pb::Message& message, size_t bytes) override;
  absl::Status OnFrame(const pb::Message& message, Slice payload) override;

  Owner& owner_;
  LinkId id_;
  Medium medium_;
  bool closed_ = false;
  std::deque<Frame> queue_;
  Meter::Hold receiving_;
  FrameReader reader_{*this};
};

}  // namespace paceline
