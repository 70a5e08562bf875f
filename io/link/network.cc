#include "io/link/network.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "core/base/status_macros.h"
#include "io/link/socket_link.h"
#include "io/link/tls_link.h"
#include "io/log.h"

namespace paceline {
namespace {

constexpr FrameReader::Limits kStrangerLimits{.message_bytes = 1024, .payload_bytes = 0};

}  // namespace

Network::Network(EventLoop& loop, Token token, Encryption& encryption, Meter* meter)
    : loop_(loop), token_(std::move(token)), encryption_(encryption), meter_(meter) {}

absl::StatusOr<uint16_t> Network::ServeGrpc(Rpc::Options options) {
  ASSIGN_OR_RETURN(tls_, TlsContext::Create(encryption_.keys()));
  options.on_link = [this](const Rpc::LinkMaker& make) { Add(make); };
  ASSIGN_OR_RETURN(rpc_, Rpc::Start(loop_, token_, encryption_, std::move(options)));
  return rpc_->port();
}

absl::StatusOr<uint16_t> Network::ListenTcp(const Address& address) {
  ASSIGN_OR_RETURN(Fd socket, paceline::ListenTcp(address));
  const uint16_t port = PortOf(socket);
  listeners_.emplace_back(loop_, std::move(socket), std::bind_front(&Network::OnTcpCaller, this));
  return port;
}

absl::Status Network::ListenLocal(const std::string& name) {
  ASSIGN_OR_RETURN(Fd socket, paceline::ListenLocal(name));
  listeners_.emplace_back(loop_, std::move(socket), [this](Listener::Caller caller) {
    AwaitToken(AddSocket(std::move(caller.socket), Medium::kSharedMemory));
  });
  return absl::OkStatus();
}

LinkId Network::Connect(const pb::Endpoints& peer, pb::Transport transport) {
  if (transport == pb::TRANSPORT_GRPC) {
    const LinkId link = Add(rpc_->Dial(peer.grpc()));
    dialled_[link] = peer.grpc();
    return link;
  }
  if (transport == pb::TRANSPORT_AUTO && !peer.local().empty()) {
    if (absl::StatusOr<Fd> socket = ConnectLocal(peer.local()); socket.ok()) {
      return Greet(AddSocket(*std::move(socket), Medium::kSharedMemory));
    }
  }
  const absl::StatusOr<Address> address = Address::Parse(peer.tcp());
  absl::StatusOr<Fd> socket = address.ok() ? ConnectTcp(*address) : address.status();
  dialled_[LinkId{last_link_ + 1}] = peer.tcp();
  if (!socket.ok()) {
    const LinkId link{++last_link_};
    OnBroken(link, socket.status());
    return link;
  }
  if (encryption_.KeysToDial(address->host) == nullptr) {
    return Greet(AddSocket(*std::move(socket), Medium::kTcp));
  }
  TlsSession session = tls_.Connect(*socket, address->host);
  return Greet(AddTls(*std::move(socket), std::move(session)));
}

void Network::Send(LinkId link, const pb::Message& message, Slice payload) {
  if (const auto found = links_.find(link); found != links_.end()) {
    found->second->Send(message, std::move(payload));
  }
}

bool Network::SharesMemory(LinkId link) const {
  const auto found = links_.find(link);
  return found != links_.end() && found->second->medium() == Medium::kSharedMemory;
}

void Network::Close(LinkId link) {
  std::erase(broken_, link);
  strangers_.erase(link);
  dialled_.erase(link);
  if (auto entry = links_.extract(link)) {
    closed_.emplace_back(std::move(entry.mapped()))->Close();
  }
}

LinkId Network::Adopt(Fd socket) { return AddSocket(std::move(socket), Medium::kSharedMemory); }

void Network::Drain(LinkId link) {
  if (const auto found = links_.find(link); found != links_.end()) found->second->Drain();
}

Time Network::Tidy() {
  Time next = kNever;
  for (Listener& listener : listeners_) next = std::min(next, listener.Tidy());
  const Time now = EventLoop::Now();
  // The oldest is the first, because links are numbered as they come.
  while (!strangers_.empty() &&
         (strangers_.begin()->second <= now || strangers_.size() > kMaxStrangers)) {
    Close(strangers_.begin()->first);
  }
  while (!broken_.empty()) {
    const LinkId link = broken_.front();
    broken_.pop_front();
    if (node_ != nullptr) node_->OnClosed(link);
  }
  closed_.clear();
  return std::min(next, strangers_.empty() ? kNever : strangers_.begin()->second);
}

bool Network::flushed() const {
  return std::ranges::all_of(links_, [](const auto& entry) { return entry.second->flushed(); });
}

Slice Network::Place(LinkId link, const pb::Message& message, size_t bytes) {
  return node_ != nullptr ? node_->Place(link, message, bytes) : Slice();
}

void Network::OnMessage(LinkId link, const pb::Message& message, Slice payload) {
  if (strangers_.contains(link)) {
    if (!token_.Matches(message.token())) {
      return OnBroken(link, absl::InvalidArgumentError("its token is not this job's"));
    }
    strangers_.erase(link);
    return links_.at(link)->set_limits({});
  }
  if (dialled_.erase(link) > 0) last_complaint_.clear();
  if (message.has_plan()) encryption_.Follow(message.plan().spec().encryption());
  if (node_ != nullptr) node_->OnMessage(link, message, std::move(payload));
}

void Network::OnBroken(LinkId link, const absl::Status& why) {
  const std::string reason(why.message());
  if (const auto address = dialled_.find(link); address != dialled_.end()) {
    Complain(fmt::format("cannot reach {}: {}", address->second, reason));
  } else if (absl::IsInvalidArgument(why)) {
    Complain("closed a connection: " + reason);
  }
  const bool known = !strangers_.contains(link);
  Close(link);
  if (known) broken_.push_back(link);
}

Meter::Hold Network::Carry(const pb::Message& message) {
  const bool pushes = message.has_push() || message.has_part();
  const bool pulls = message.has_weights() || message.has_found() || message.has_mean();
  if (meter_ == nullptr || (!pushes && !pulls)) return {};
  return meter_->Enter(pushes ? Phase::kPush : Phase::kPull);
}

LinkId Network::Add(const Rpc::LinkMaker& make) {
  const LinkId link{++last_link_};
  links_[link] = make(*this, link);
  return link;
}

LinkId Network::AddSocket(Fd socket, Medium medium) {
  return Add([&](Link::Owner& owner, LinkId link) {
    return std::make_unique<SocketLink>(owner, link, medium, loop_, std::move(socket));
  });
}

LinkId Network::AddTls(Fd socket, TlsSession session) {
  return Add([&](Link::Owner& owner, LinkId link) {
    return std::make_unique<TlsLink>(owner, link, loop_, std::move(socket), std::move(session));
  });
}

LinkId Network::Greet(LinkId link) {
  pb::Message greeting;
  greeting.set_token(token_.text());
  Send(link, greeting, {});
  return link;
}

void Network::OnTcpCaller(Listener::Caller caller) {
  TuneTcp(caller.socket);
  if (caller.tls) {
    TlsSession session = tls_.Accept(caller.socket);
    AwaitToken(AddTls(std::move(caller.socket), std::move(session)));
  } else if (encryption_.AdmitsPlain(PeerIsOnLoopback(caller.socket))) {
    AwaitToken(AddSocket(std::move(caller.socket), Medium::kTcp));
  } else {
    Complain("closed a connection: it is not encrypted");
  }
}

void Network::AwaitToken(LinkId link) {
  links_.at(link)->set_limits(kStrangerLimits);
  strangers_[link] = EventLoop::Now() + kTimeToGreet;
}

// A peer that is away is dialled several times a second, for the same news.
void Network::Complain(const std::string& text) {
  if (std::exchange(last_complaint_, text) != text) LogWarning(text);
}

}  // namespace paceline
