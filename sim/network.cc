#include "sim/network.h"

#include <algorithm>
#include <list>
#include <optional>
#include <utility>

namespace paceline::sim {
namespace {

// How long an end may go on believing in a link that is gone.
constexpr Duration kLongestNotice = 8s;

struct Packet {
  std::shared_ptr<const pb::Message> message;  // Null for the end of the stream.
  Slice payload;
};

}  // namespace

// Takes in one message at a time, as from a stream.
class Network::End final : public Port {
 public:
  End(Network& network, Link& link) : network_(network), world_(network.world_), link_(link) {}

  LinkId Open(Process& process) {
    process_ = &process;
    id_ = process.Attach(*this);
    Pump();
    return id_;
  }

  void Send(const pb::Message& message, Slice payload) override;
  [[nodiscard]] bool shares_memory() const override;
  void Close() override;
  void Abort(Duration notice) override;

  // Loses whatever has not been read within `notice`.
  void Reset(Duration notice) {
    world_.After(world_.random().Lapse(10us, notice), [this] { Notify(); });
  }
  void Shut() {
    shut_ = true;
    arrived_.clear();
    landing_ = {};
  }

  [[nodiscard]] const Process* process() const { return process_; }
  [[nodiscard]] bool open() const { return process_ != nullptr && !shut_; }
  [[nodiscard]] bool used() const { return used_; }
  [[nodiscard]] bool receiving() const { return !landing_.empty(); }

 private:
  End& peer();
  void ArriveAt(Time time, Packet packet);
  void Pump();
  void Read(Duration delay, void (End::*step)());
  void Begin();
  void Finish();
  void Notify();

  Network& network_;
  World& world_;
  Link& link_;
  Process* process_ = nullptr;  // Null until accepted.
  LinkId id_ = LinkId::kNone;
  bool shut_ = false;
  bool used_ = false;
  Time last_in_order_{};
  Time last_arrival_{};
  std::list<Packet> arrived_;
  bool reading_ = false;  // The first of those.
  Slice landing_;
};

struct Network::Link {
  explicit Link(Network& network) : dialer(network, *this), acceptor(network, *this) {}

  [[nodiscard]] bool Crosses(uint32_t host) const {
    return acceptor.process() != nullptr &&
           (dialer.process()->host() == host) != (acceptor.process()->host() == host);
  }

  End dialer;
  End acceptor;
  bool shares_memory = false;
  bool cut = false;
  Time stalled_until{};
};

void Network::End::Send(const pb::Message& message, Slice payload) {
  End& to = peer();
  if (link_.cut || to.shut_) return;
  const Weather& weather = network_.weather_;
  const Packet packet{std::make_shared<const pb::Message>(message), std::move(payload)};
  const Time sent = world_.now() + network_.MaybeDelay(weather.delay);
  to.last_in_order_ = std::max(to.last_in_order_, sent + network_.Latency());
  to.ArriveAt(to.last_in_order_ + network_.MaybeDelay(weather.reorder), packet);
  if (const Duration later = network_.MaybeDelay(weather.repeat); later > Duration()) {
    to.ArriveAt(to.last_in_order_ + later, packet);
  }
}

bool Network::End::shares_memory() const { return link_.shares_memory; }

void Network::End::Close() {
  Shut();
  peer().ArriveAt(std::max(peer().last_arrival_, world_.now() + network_.Latency()), {});
}

void Network::End::Abort(Duration notice) {
  Shut();
  peer().Reset(notice);
}

Network::End& Network::End::peer() { return this == &link_.dialer ? link_.acceptor : link_.dialer; }

void Network::End::ArriveAt(Time time, Packet packet) {
  last_arrival_ = std::max(last_arrival_, time);
  world_.At(time, [this, packet = std::move(packet)] {
    if (shut_) return;
    arrived_.push_back(packet);
    Pump();
  });
}

void Network::End::Pump() {
  if (open() && !arrived_.empty() && !std::exchange(reading_, true)) Read({}, &End::Begin);
}

void Network::End::Read(Duration delay, void (End::*step)()) {
  const Time time = std::max(world_.now() + delay, link_.stalled_until);
  if (time > world_.now()) return world_.At(time, [this, step] { Read({}, step); });
  process_->Post([this, step] {
    if (!shut_) (this->*step)();
  });
}

void Network::End::Begin() {
  const auto& [message, payload] = arrived_.front();
  if (message == nullptr) return Notify();
  if (payload.empty() || (link_.shares_memory && IsShared(payload))) return Finish();

  const Packet packet = arrived_.front();  // The node may close the link.
  Slice landing = process_->Place(id_, *packet.message, packet.payload.size());
  if (shut_) return;
  landing_ = std::move(landing);
  if (landing_.empty()) {
    arrived_.pop_front();
    reading_ = false;
    return Pump();
  }
  if (landing_.size() != payload.size()) {
    return world_.Fail("{} placed {} bytes in {}", process_->name(), payload.size(),
                       landing_.size());
  }
  std::ranges::copy(payload.bytes().first(payload.size() / 2), landing_.bytes().begin());
  const Duration latency = network_.Latency();
  Read(latency + network_.MaybeDelay(network_.weather_.delay), &End::Finish);
}

void Network::End::Finish() {
  auto [message, payload] = std::move(arrived_.front());
  arrived_.pop_front();
  if (receiving()) {
    const size_t half = payload.size() / 2;
    std::ranges::copy(payload.bytes().subspan(half), landing_.bytes().subspan(half).begin());
    payload = std::exchange(landing_, {});
  }
  reading_ = false;
  used_ = true;
  process_->Deliver(id_, *message, std::move(payload));
  Pump();
}

void Network::End::Notify() {
  if (process_ == nullptr) return Shut();
  process_->Post([this] {
    if (shut_) return;
    world_.Trace("{} loses link {}", process_->name(), static_cast<uint64_t>(id_));
    if (receiving()) world_.Count("payloads cut short");
    Shut();
    process_->Lose(id_);
  });
}

Network::Network(World& world, uint32_t hosts) : world_(world), hosts_(hosts) {}
Network::~Network() = default;

void Network::Listen(Process& process) {
  listeners_[process.identity().endpoints.grpc()] = &process;
}

LinkId Network::Connect(Process& from, const std::string& address, pb::Transport transport) {
  Link& link = *links_.emplace_back(std::make_unique<Link>(*this));
  const auto listener = listeners_.find(address);
  link.shares_memory = transport == pb::TRANSPORT_AUTO && listener != listeners_.end() &&
                       listener->second->host() == from.host();
  world_.After(Latency(), [this, &link, address] { Accept(link, address); });
  return link.dialer.Open(from);
}

void Network::Accept(Link& link, const std::string& address) {
  const Process& from = *link.dialer.process();
  const auto listener = listeners_.find(address);
  Process* to = listener == listeners_.end() ? nullptr : listener->second;
  bool refused = to == nullptr || !to->alive() || !link.dialer.open();
  if (!refused && from.host() != to->host()) {
    refused = link.shares_memory;
    for (const Host& host : {hosts_[from.host()], hosts_[to->host()]}) {
      refused = refused || world_.now() < host.broken_until;
      link.stalled_until = std::max(link.stalled_until, host.stalled_until);
    }
  }
  if (refused) {
    link.acceptor.Shut();
    return link.dialer.Reset(1ms);
  }
  const LinkId id = link.acceptor.Open(*to);
  world_.Trace("{} accepts link {} from {}", to->name(), static_cast<uint64_t>(id), from.name());
}

bool Network::Connects(const Process& from, const Process& to) const {
  const auto is_cut_off = [&](const Host& host) {
    return world_.now() < std::max(host.broken_until, host.stalled_until);
  };
  return from.host() == to.host() ||
         (!is_cut_off(hosts_[from.host()]) && !is_cut_off(hosts_[to.host()]));
}

bool Network::HasLink(const Process& at, const Process& from) const {
  return std::ranges::any_of(links_, [&](const auto& link) {
    return link->dialer.process() == &from && link->acceptor.process() == &at &&
           link->acceptor.open() && link->acceptor.used() && !link->cut;
  });
}

bool Network::CutLink(const Process& process, bool receiving) {
  Link* link = PickLink(process, receiving);
  if (link == nullptr) return false;
  Cut(*link);
  if (receiving) {
    link->stalled_until = world_.now() + kLongestNotice;  // So the second half never comes.
  }
  return true;
}

bool Network::StallLink(const Process& process, Time until) {
  Link* link = PickLink(process, /*receiving=*/false);
  if (link != nullptr) link->stalled_until = std::max(link->stalled_until, until);
  return link != nullptr;
}

void Network::StallLinks(const Process& one, const Process& other, Time until) {
  for (const auto& link : links_) {
    const std::pair ends(link->dialer.process(), link->acceptor.process());
    if (ends == std::pair(&one, &other) || ends == std::pair(&other, &one)) {
      link->stalled_until = std::max(link->stalled_until, until);
    }
  }
}

void Network::Partition(uint32_t host, Time until, bool breaks) {
  world_.Trace("host {} is cut off until {:.6f}", host, ToSeconds(until.time_since_epoch()));
  Time& end = breaks ? hosts_[host].broken_until : hosts_[host].stalled_until;
  end = std::max(end, until);
  for (const auto& link : links_) {
    if (!link->Crosses(host) || !(link->dialer.open() || link->acceptor.open())) continue;
    link->stalled_until = std::max(link->stalled_until, until);
    if (breaks) Cut(*link);
  }
}

void Network::Cut(Link& link) {
  link.cut = true;
  link.dialer.Reset(kLongestNotice);
  link.acceptor.Reset(kLongestNotice);
}

Network::Link* Network::PickLink(const Process& process, bool receiving) {
  std::vector<Link*> candidates;
  for (const auto& link : links_) {
    const End& end = link->dialer.process() == &process ? link->dialer : link->acceptor;
    if (end.process() == &process && link->dialer.open() && link->acceptor.open() &&
        (end.receiving() || !receiving)) {
      candidates.push_back(link.get());
    }
  }
  if (candidates.empty()) return nullptr;
  Link* link = world_.random().Pick(candidates);
  world_.Trace("the link from {} to {} is hit", link->dialer.process()->name(),
               link->acceptor.process()->name());
  return link;
}

Duration Network::Latency() { return world_.random().Lapse(20us, 2ms); }

Duration Network::MaybeDelay(double chance) {
  if (chance == 0 || !world_.random().Chance(chance)) return {};
  return world_.random().Lapse(100us, weather_.longest_delay);
}

}  // namespace paceline::sim
