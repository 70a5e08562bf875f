#include "io/link/network.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/socket.h>

#include <algorithm>
#include <csignal>
#include <functional>
#include <string>
#include <vector>

#include "core/base/random.h"
#include "io/posix/memory.h"
#include "io/tls/authority.h"

namespace paceline {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

class Recorder final : public Node {
 public:
  struct Received {
    LinkId link;
    pb::Message message;
    Slice payload;
  };

  Slice Place(LinkId /*link*/, const pb::Message& message, size_t bytes) override {
    ++placed;
    return message.has_push() ? Slice() : HeapSlice(bytes);
  }
  void OnMessage(LinkId link, const pb::Message& message, Slice payload) override {
    received.push_back({link, message, std::move(payload)});
  }
  void OnClosed(LinkId link) override { closed.push_back(link); }
  void OnTerminate() override {}
  Time Advance() override { return kNever; }
  void Describe(pb::Status& /*status*/) const override {}

  int placed = 0;
  std::vector<Received> received;
  std::vector<LinkId> closed;
};

struct Peer {
  Peer(EventLoop& loop, const Token& token, pb::Encryption setting)
      : encryption(Authority::OfJob(token).Issue({kJobServerName}), setting),
        network(loop, token, encryption) {
    network.set_node(&node);
    endpoints.set_grpc(Address{"127.0.0.1", *network.ServeGrpc({{"127.0.0.1"}})}.ToString());
    endpoints.set_tcp(Address{"127.0.0.1", *network.ListenTcp({"127.0.0.1"})}.ToString());
    endpoints.set_local("paceline-test-" + std::to_string(RandomId()));
    EXPECT_TRUE(network.ListenLocal(endpoints.local()).ok());
  }

  Recorder node;
  Encryption encryption;
  Network network;
  pb::Endpoints endpoints;
};

pb::Message Numbered(uint64_t number) {
  pb::Message message;
  message.mutable_weights()->set_step(number);
  return message;
}

Slice Noise(size_t bytes) {
  Slice noise = AllocateShared(bytes);
  for (size_t i = 0; i < bytes; ++i) noise.bytes()[i] = static_cast<std::byte>(Scramble(i));
  return noise;
}

class Peers : public ::testing::Test {
 protected:
  explicit Peers(pb::Encryption setting = pb::ENCRYPTION_AUTO)
      : client_(loop_, token_, setting),
        server_(loop_, token_, setting),
        stranger_(loop_, Token::Generate(), setting) {
    std::signal(SIGPIPE, SIG_IGN);
  }

  bool RunUntil(const std::function<bool()>& condition) {
    const Time deadline = EventLoop::Now() + std::chrono::seconds(60);
    while (EventLoop::Now() < deadline) {
      for (Peer* peer : {&client_, &server_, &stranger_}) peer->network.Tidy();
      if (condition()) return true;
      loop_.RunOnce(EventLoop::Now() + std::chrono::milliseconds(10));
    }
    return false;
  }
  bool ServerReceives(size_t count) {
    return RunUntil([&] { return server_.node.received.size() == count; });
  }

  EventLoop loop_;
  Token token_ = Token::Generate();
  Peer client_;
  Peer server_;
  Peer stranger_;
};

class NetworkTest
    : public Peers,
      public ::testing::WithParamInterface<std::tuple<pb::Transport, pb::Encryption>> {
 protected:
  NetworkTest() : Peers(std::get<pb::Encryption>(GetParam())) {}

  static pb::Transport transport() { return std::get<pb::Transport>(GetParam()); }
  LinkId Dial(Peer& from) { return from.network.Connect(server_.endpoints, transport()); }
};

TEST_P(NetworkTest, CarriesPayloadsOfAnySizeInOrder) {
  const Slice noise = Noise(5 << 20);
  const std::vector<size_t> sizes = {0, 4, 16'380, 1 << 20, 0, (4 << 20) + 12, 8};
  const LinkId link = Dial(client_);
  for (size_t i = 0; i < sizes.size(); ++i) {
    client_.network.Send(link, Numbered(i), noise.Sub(4 * i, sizes[i]));
  }
  ASSERT_TRUE(ServerReceives(sizes.size()));
  for (size_t i = 0; i < sizes.size(); ++i) {
    const Recorder::Received& got = server_.node.received[i];
    EXPECT_EQ(got.message.weights().step(), i);
    EXPECT_TRUE(std::ranges::equal(got.payload.bytes(), noise.Sub(4 * i, sizes[i]).bytes())) << i;
  }
}

TEST_P(NetworkTest, CarriesAMessageLargerThanAnyBuffer) {
  pb::Message message;
  message.set_error(std::string(3 << 20, 'x'));
  client_.network.Send(Dial(client_), message, Noise(64));
  ASSERT_TRUE(ServerReceives(1));
  EXPECT_TRUE(server_.node.received[0].message.error() == message.error());
  EXPECT_TRUE(std::ranges::equal(server_.node.received[0].payload.bytes(), Noise(64).bytes()));
}

TEST_P(NetworkTest, OnlyAutoSharesMemory) {
  const Slice payload = Noise(4096);
  client_.network.Send(Dial(client_), Numbered(1), payload);
  ASSERT_TRUE(ServerReceives(1));
  payload.bytes()[0] = ~payload.bytes()[0];
  const bool shared = server_.node.received[0].payload.bytes()[0] == payload.bytes()[0];
  EXPECT_EQ(shared, transport() == pb::TRANSPORT_AUTO);
  EXPECT_EQ(server_.node.placed, shared ? 0 : 1);
}

TEST_P(NetworkTest, AnUnwantedPayloadIsSkipped) {
  pb::Message unwanted;
  unwanted.mutable_push()->set_step(1);
  const LinkId link = Dial(client_);
  client_.network.Send(link, unwanted, HeapSlice(2 << 20));
  client_.network.Send(link, Numbered(7), {});
  ASSERT_TRUE(ServerReceives(1));
  EXPECT_EQ(server_.node.received[0].message.weights().step(), 7);
}

TEST_P(NetworkTest, AnswersComeBackAndClosingIsSeenByTheOtherEndAlone) {
  const LinkId link = Dial(client_);
  client_.network.Send(link, Numbered(1), {});
  ASSERT_TRUE(ServerReceives(1));
  const LinkId accepted = server_.node.received[0].link;
  server_.network.Send(accepted, Numbered(2), {});
  ASSERT_TRUE(RunUntil([&] { return !client_.node.received.empty(); }));
  server_.network.Close(accepted);
  ASSERT_TRUE(RunUntil([&] { return !client_.node.closed.empty(); }));
  EXPECT_THAT(client_.node.closed, ElementsAre(link));
  EXPECT_THAT(server_.node.closed, IsEmpty());
}

TEST_P(NetworkTest, AWrongTokenReachesNothing) {
  stranger_.network.Send(Dial(stranger_), Numbered(1), Noise(64));
  ASSERT_TRUE(RunUntil([&] { return !stranger_.node.closed.empty(); }));
  EXPECT_THAT(server_.node.received, IsEmpty());
  EXPECT_THAT(server_.node.closed, IsEmpty());
  EXPECT_EQ(server_.node.placed, 0);
}

TEST_P(NetworkTest, DiallingNobodyClosesTheLink) {
  const Fd unused = *ReservePort("127.0.0.1");
  pb::Endpoints nobody;
  nobody.set_grpc(Address{"127.0.0.1", PortOf(unused)}.ToString());
  nobody.set_tcp(nobody.grpc());
  const LinkId link = client_.network.Connect(nobody, transport());
  client_.network.Send(link, Numbered(1), {});
  ASSERT_TRUE(RunUntil([&] { return !client_.node.closed.empty(); }));
  EXPECT_THAT(client_.node.closed, ElementsAre(link));
}

TEST_P(NetworkTest, BothEndsMaySendMoreThanTheSocketsHold) {
  const Slice noise = Noise(24 << 20);
  const LinkId link = Dial(client_);
  client_.network.Send(link, Numbered(0), {});
  ASSERT_TRUE(ServerReceives(1));
  server_.network.Send(server_.node.received[0].link, Numbered(1), noise);
  client_.network.Send(link, Numbered(2), noise);
  ASSERT_TRUE(ServerReceives(2));
  ASSERT_TRUE(RunUntil([&] { return !client_.node.received.empty(); }));
  EXPECT_TRUE(std::ranges::equal(server_.node.received[1].payload.bytes(), noise.bytes()));
  EXPECT_TRUE(std::ranges::equal(client_.node.received[0].payload.bytes(), noise.bytes()));
}

INSTANTIATE_TEST_SUITE_P(
    Transports, NetworkTest,
    ::testing::Combine(::testing::Values(pb::TRANSPORT_AUTO, pb::TRANSPORT_TCP, pb::TRANSPORT_GRPC),
                       ::testing::Values(pb::ENCRYPTION_AUTO, pb::ENCRYPTION_ALWAYS)),
    [](const auto& test) {
      return pb::Transport_Name(std::get<0>(test.param)) + "_" +
             pb::Encryption_Name(std::get<1>(test.param));
    });

using EncryptionTest = Peers;

TEST_F(EncryptionTest, AServerThatInsistsTurnsAwayTheRightTokenInPlainText) {
  server_.encryption.Follow(pb::ENCRYPTION_ALWAYS);
  for (const pb::Transport transport : {pb::TRANSPORT_TCP, pb::TRANSPORT_GRPC}) {
    const LinkId link = client_.network.Connect(server_.endpoints, transport);
    client_.network.Send(link, Numbered(1), Noise(64));
    ASSERT_TRUE(RunUntil([&] { return std::ranges::count(client_.node.closed, link) == 1; }));
  }
  EXPECT_THAT(server_.node.received, IsEmpty());
}

TEST_F(EncryptionTest, TheTokenIsNotShownToAServerWithAnotherKey) {
  // This server would accept the token, so only its certificate stands in the way.
  Encryption other(stranger_.encryption.keys());
  Network impostor(loop_, token_, other);
  Recorder node;
  impostor.set_node(&node);
  pb::Endpoints endpoints;
  endpoints.set_grpc(Address{"127.0.0.1", *impostor.ServeGrpc({{"127.0.0.1"}})}.ToString());
  endpoints.set_tcp(Address{"127.0.0.1", *impostor.ListenTcp({"127.0.0.1"})}.ToString());
  client_.encryption.Follow(pb::ENCRYPTION_ALWAYS);
  for (const pb::Transport transport : {pb::TRANSPORT_TCP, pb::TRANSPORT_GRPC}) {
    const LinkId link = client_.network.Connect(endpoints, transport);
    client_.network.Send(link, Numbered(1), {});
    ASSERT_TRUE(RunUntil([&] { return std::ranges::count(client_.node.closed, link) == 1; }));
  }
  EXPECT_THAT(node.received, IsEmpty());
}

using BadFrameTest = Peers;

TEST_F(BadFrameTest, ClosesItsLinkAndDeliversNothing) {
  const auto bytes = [](const FrameHeader& header, std::string_view rest = "") {
    return std::string(reinterpret_cast<const char*>(&header), sizeof header) + std::string(rest);
  };
  for (const std::string& frame : {
           bytes({.magic = {'P', 'L', 'F', '2'}}),
           bytes({.message_bytes = kMaxMessageBytes + 1}),
           bytes({.payload_bytes = kMaxPayloadBytes + 1}),
           bytes({.message_bytes = 2}, "\xff\xff"),
           bytes({.payload_bytes = 4, .shared_offset = 0}),
       }) {
    auto [ours, theirs] = SocketPair(SOCK_STREAM);
    const LinkId link = server_.network.Adopt(std::move(ours));
    ASSERT_EQ(send(theirs.get(), frame.data(), frame.size(), 0), frame.size());
    EXPECT_TRUE(RunUntil([&] { return std::ranges::count(server_.node.closed, link) == 1; }));
  }
  EXPECT_THAT(server_.node.received, IsEmpty());
}

TEST_F(BadFrameTest, HalfAPayloadIsNoMessage) {
  auto [ours, theirs] = SocketPair(SOCK_STREAM);
  server_.network.Adopt(std::move(ours));
  const FrameHeader header{.payload_bytes = 8};
  ASSERT_EQ(send(theirs.get(), &header, sizeof header, 0), sizeof header);
  ASSERT_EQ(send(theirs.get(), "half", 4, 0), 4);
  theirs = Fd();
  ASSERT_TRUE(RunUntil([&] { return !server_.node.closed.empty(); }));
  EXPECT_EQ(server_.node.placed, 1);
  EXPECT_THAT(server_.node.received, IsEmpty());
}

}  // namespace
}  // namespace paceline
