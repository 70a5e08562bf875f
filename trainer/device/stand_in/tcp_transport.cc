#include "trainer/device/stand_in/tcp_transport.h"

#include <atomic>
#include <chrono>
#include <mutex>
#include <optional>
#include <random>
#include <set>
#include <sstream>
#include <stdexcept>
#include <thread>
#include <utility>
#include <vector>

namespace paceline::device::stand_in {
namespace {

using Transfers = std::vector<Transport::Transfer>;

std::string NameOf(uint32_t rank) { return "rank " + std::to_string(rank); }

// A link between every two ranks. One thread at a time uses it, and any may abort it or ask after
// its failure.
class Mesh {
 public:
  explicit Mesh(Meeting meeting) : meeting_(std::move(meeting)), links_(meeting_.ranks) {
    std::istringstream address(meeting_.address);
    char slash = 0;
    if (!(address >> first_port_ >> slash >> nonce_) || slash != '/') {
      throw std::invalid_argument("the address was not made by a stand-in device");
    }
  }

  [[nodiscard]] uint32_t rank() const { return meeting_.rank; }
  [[nodiscard]] uint32_t ranks() const { return meeting_.ranks; }
  void Abort() { sockets_.Abort(); }

  std::string failure() {
    const std::lock_guard lock(mutex_);
    return failure_;
  }

  // Runs one of the methods below, unless an earlier one has failed. Returns whether it worked.
  bool Try(const std::function<void()>& operation) {
    if (!failure().empty()) return false;
    try {
      operation();
      return true;
    } catch (const std::exception& error) {
      if (meeting_.silent && dynamic_cast<const PeerLost*>(&error)) sockets_.WaitForAbort();
      const std::lock_guard lock(mutex_);
      failure_ = error.what();
      return false;
    }
  }

  // Everybody calls rank 0, hears from it where the others listen, and calls those below itself.
  void Connect() {
    const Descriptor listener = rank() == 0 ? std::move(meeting_.listener) : Listen();
    std::vector<uint16_t> ports(ranks());
    ports[0] = first_port_;
    if (rank() > 0) {
      Call(0, ports[0], listener);
      Exchange({}, {{0, ports.data(), std::span(ports).size_bytes()}});
    }
    for (uint32_t peer = 1; peer < rank(); ++peer) Call(peer, ports[peer], listener);
    for (uint32_t callers = rank() + 1; callers < ranks();) callers += Answer(listener, ports);
    if (rank() == 0) Exchange(ToAll(ports.data(), std::span(ports).size_bytes()), {});
  }

  void Exchange(const Transfers& sends, const Transfers& receives) {
    std::vector<Flow> flows;
    for (const bool sending : {true, false}) {
      const size_t first = flows.size();
      for (uint32_t peer = 0; peer < ranks(); ++peer) {
        flows.push_back({&links_[peer], NameOf(peer), sending});
      }
      for (const auto& [peer, data, bytes] : sending ? sends : receives) {
        flows[first + peer].messages.emplace_back(static_cast<std::byte*>(data), bytes);
      }
    }
    uint64_t bits = 0;
    for (const Transport::Transfer& send : sends) bits += 8 * send.bytes;
    const auto due =
        std::chrono::steady_clock::now() +
        std::chrono::microseconds(meeting_.megabits == 0 ? 0 : bits / meeting_.megabits);
    sockets_.Carry(flows);
    std::this_thread::sleep_until(due);
  }

  // From the last rank to the first, which is not the order of the kernels.
  void AllReduce(std::span<float> values) {
    std::vector<std::vector<float>> all(ranks(), {values.begin(), values.end()});
    const Transfers sends = ToAll(values.data(), values.size_bytes());
    Transfers receives = sends;
    for (Transport::Transfer& receive : receives) receive.data = all[receive.peer].data();
    Exchange(sends, receives);
    for (size_t i = 0; i < values.size(); ++i) {
      values[i] = all.back()[i];
      for (uint32_t peer = ranks() - 1; peer-- > 0;) values[i] += all[peer][i];
    }
  }

 private:
  struct Hello {
    uint64_t nonce = 0;
    uint64_t rank = 0;
    uint64_t ranks = 0;
    uint64_t port = 0;
  };

  [[nodiscard]] Transfers ToAll(void* data, uint64_t bytes) const {
    Transfers sends;
    for (uint32_t peer = 0; peer < ranks(); ++peer) {
      if (peer != rank()) sends.push_back({peer, data, bytes});
    }
    return sends;
  }

  void Call(uint32_t peer, uint16_t port, const Descriptor& listener) {
    links_[peer] = sockets_.Dial(port, NameOf(peer));
    Hello hello{nonce_, rank(), ranks(), PortOf(listener)};
    Exchange({{peer, &hello, sizeof hello}}, {});
  }

  // Returns whether the caller was of this meeting.
  bool Answer(const Descriptor& listener, std::vector<uint16_t>& ports) {
    Descriptor link = sockets_.Accept(listener);
    Hello hello;
    Flow flow{&link, "a caller", false, {std::as_writable_bytes(std::span(&hello, 1))}};
    sockets_.Carry({&flow, 1});
    if (hello.nonce != nonce_) return false;
    if (hello.ranks != ranks() || hello.rank <= rank() || hello.rank >= ranks() ||
        links_[hello.rank].number() >= 0) {
      throw std::runtime_error("the ranks disagree on who they are");
    }
    links_[hello.rank] = std::move(link);
    ports[hello.rank] = hello.port;
    return true;
  }

  Meeting meeting_;
  uint16_t first_port_ = 0;
  uint64_t nonce_ = 0;
  Sockets sockets_;
  std::vector<Descriptor> links_;  // By rank.
  std::mutex mutex_;               // Guards the failure.
  std::string failure_;
};

class TcpTransport final : public Transport {
 public:
  TcpTransport(Meeting meeting, std::function<Queue&(Stream)> queue_of)
      : mesh_(std::make_shared<Mesh>(std::move(meeting))),
        queue_of_(std::move(queue_of)),
        connector_([this] { connected_ = mesh_->Try([this] { mesh_->Connect(); }); }) {}

  ~TcpTransport() override {
    mesh_->Abort();
    connector_.join();
  }

  bool Poll() override {
    if (const std::string failure = mesh_->failure(); !failure.empty()) {
      throw std::runtime_error(failure);
    }
    if (call_) {
      if (!std::exchange(call_->polled, true)) return false;
      call_->queue->Put(std::move(call_->work));
      call_.reset();
    }
    ready_ = connected_;
    return ready_;
  }

  void Exchange(std::span<const Transfer> sends, std::span<const Transfer> receives,
                Stream stream) override {
    std::vector<const void*> uses;
    for (const std::span<const Transfer> transfers : {sends, receives}) {
      std::set<uint32_t> peers;
      for (const auto& [peer, data, bytes] : transfers) {
        if (!peers.insert(peer).second) throw std::logic_error("two transfers have the same peer");
        if (peer == mesh_->rank() || peer >= mesh_->ranks() || bytes == 0) {
          throw std::logic_error("a transfer must have some bytes, and another rank as its peer");
        }
        uses.push_back(data);
      }
    }
    Begin(stream, std::move(uses),
          [mesh = mesh_.get(), out = Transfers(sends.begin(), sends.end()),
           in = Transfers(receives.begin(), receives.end())] { mesh->Exchange(out, in); });
  }

  void AllReduce(float* values, uint64_t count, Stream stream) override {
    Begin(stream, {values}, [=, mesh = mesh_.get()] { mesh->AllReduce({values, count}); });
  }

 private:
  struct Call {
    Queue* queue = nullptr;
    Queue::Work work;
    bool polled = false;
  };

  void Begin(Stream stream, std::vector<const void*> uses, std::function<void()> operation) {
    if (!std::exchange(ready_, false)) {
      throw std::logic_error("a transport was called before Poll() had returned true");
    }
    auto run = [mesh = mesh_, operation = std::move(operation)] { mesh->Try(operation); };
    call_ = Call{&queue_of_(stream), {std::move(run), std::move(uses)}};
  }

  std::shared_ptr<Mesh> mesh_;  // Shared with work on the streams.
  std::function<Queue&(Stream)> queue_of_;
  std::optional<Call> call_;  // That has not reached its stream.
  bool ready_ = false;
  std::atomic<bool> connected_ = false;
  std::thread connector_;
};

}  // namespace

std::string AddressOf(const Descriptor& listener) {
  std::random_device entropy;
  const uint64_t nonce = std::uniform_int_distribution<uint64_t>()(entropy);
  return std::to_string(PortOf(listener)) + "/" + std::to_string(nonce);
}

std::unique_ptr<Transport> ConnectOverTcp(Meeting meeting, std::function<Queue&(Stream)> queue_of) {
  return std::make_unique<TcpTransport>(std::move(meeting), std::move(queue_of));
}

}  // namespace paceline::device::stand_in
