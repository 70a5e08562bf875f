// All of a process's links, over the three transports, delivering to one node.
//
// Nothing from a connection reaches the node before it has shown the job's token. Over TLS, that is
// sent only to a peer whose certificate proves that it has the token already. All calls but
// traffic() belong to the event loop's thread.
#pragma once

#include <array>
#include <deque>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "core/runtime/node.h"
#include "io/link/link.h"
#include "io/posix/listener.h"
#include "io/rpc/rpc.h"
#include "io/tls/encryption.h"
#include "io/tls/session.h"
#include "io/token.h"

namespace paceline {

class Network final : private Link::Owner {
 public:
  // `encryption` is told the setting of each plan that arrives. The meter, if any, is told while
  // tensors are on their way.
  Network(EventLoop& loop, Token token, Encryption& encryption, Meter* meter = nullptr);

  // Each returns the port. The other two, and Connect(), need gRPC to be served.
  absl::StatusOr<uint16_t> ServeGrpc(Rpc::Options options);
  absl::StatusOr<uint16_t> ListenTcp(const Address& address);
  absl::Status ListenLocal(const std::string& name);

  // While there is no node, what arrives is dropped.
  void set_node(Node* node) { node_ = node; }

  // As in Environment.
  LinkId Connect(const pb::Endpoints& peer, pb::Transport transport);
  void Send(LinkId link, const pb::Message& message, Slice payload);
  [[nodiscard]] bool SharesMemory(LinkId link) const;
  void Close(LinkId link);

  // A link to a child process, which needs no token.
  LinkId Adopt(Fd socket);
  // Delivers what has arrived on the link, now.
  void Drain(LinkId link);

  // Call after each turn of the loop, and by the time that it returns. Tells the node of links that
  // have closed, and closes those that never showed the token.
  Time Tidy();
  [[nodiscard]] bool has_closed_links() const { return !broken_.empty(); }
  [[nodiscard]] bool flushed() const;

  Traffic& traffic(Medium medium) override { return traffic_[static_cast<size_t>(medium)]; }

 private:
  Slice Place(LinkId link, const pb::Message& message, size_t bytes) override;
  void OnMessage(LinkId link, const pb::Message& message, Slice payload) override;
  void OnBroken(LinkId link, const absl::Status& why) override;
  Meter::Hold Carry(const pb::Message& message) override;

  LinkId Add(const Rpc::LinkMaker& make);
  LinkId AddSocket(Fd socket, Medium medium);
  LinkId AddTls(Fd socket, TlsSession session);
  LinkId Greet(LinkId link);
  void OnTcpCaller(Listener::Caller caller);
  void AwaitToken(LinkId link);
  void Complain(const std::string& text);

  EventLoop& loop_;
  Token token_;
  Encryption& encryption_;
  TlsContext tls_;
  Meter* meter_;
  Node* node_ = nullptr;
  std::array<Traffic, kMediumNames.size()> traffic_{};
  std::unique_ptr<Rpc> rpc_;
  std::deque<Listener> listeners_;

  uint64_t last_link_ = 0;
  std::map<LinkId, std::unique_ptr<Link>> links_;
  std::map<LinkId, std::string> dialled_;      // Their addresses, until they have answered.
  std::map<LinkId, Time> strangers_;           // By when they must show the token.
  std::deque<LinkId> broken_;                  // The node has yet to hear of these.
  std::vector<std::unique_ptr<Link>> closed_;  // They may still be on the stack.
  std::string last_complaint_;
};

}  // namespace paceline
