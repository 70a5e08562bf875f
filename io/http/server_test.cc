#include "io/http/server.h"

#include <fcntl.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <netdb.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <condition_variable>
#include <ctime>
#include <deque>
#include <filesystem>
#include <mutex>
#include <set>
#include <stdexcept>
#include <thread>

namespace paceline {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;

constexpr int kPatienceSeconds = 20;     // Below the server's default deadlines.
constexpr size_t kHugeBytes = 64 << 20;  // More than the kernel buffers for a socket.

struct Reply {
  int status = 0;  // 0 if the connection ended first.
  std::string header;
  std::string body;
};

// Speaks HTTP by hand, so that it can also speak it badly.
class Client {
 public:
  explicit Client(int family = AF_INET) : socket_(socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
    const timeval patience{.tv_sec = kPatienceSeconds};
    setsockopt(socket_, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
  }
  explicit Client(const HttpServer& server) : Client() { Connect("127.0.0.1", server); }
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;
  ~Client() { close(socket_); }

  void Connect(const char* host, const HttpServer& server) const {
    const addrinfo hints{.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
    addrinfo* address = nullptr;
    ASSERT_EQ(getaddrinfo(host, std::to_string(server.port()).c_str(), &hints, &address), 0);
    EXPECT_EQ(connect(socket_, address->ai_addr, address->ai_addrlen), 0);
    freeaddrinfo(address);
  }

  bool Send(std::string_view bytes) const {
    return send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL) == std::ssize(bytes);
  }
  void StopSending() const { shutdown(socket_, SHUT_WR); }

  Reply ReadHeader() {
    while (unread_.find("\r\n\r\n") == std::string::npos) {
      if (!Receive()) return {};
    }
    const std::string header = Take(unread_.find("\r\n\r\n") + 4);
    EXPECT_THAT(header, testing::StartsWith("HTTP/1."));
    return {.status = std::stoi(header.substr(9, 3)), .header = header};
  }

  Reply Read() {
    Reply reply = ReadHeader();
    const size_t field = reply.header.find("Content-Length: ");
    if (field == std::string::npos) return reply;
    const size_t length = std::stoul(reply.header.substr(field + 16));
    while (unread_.size() < length) {
      if (!Receive()) break;
    }
    reply.body = Take(length);
    return reply;
  }

  Reply Ask(std::string_view request) {
    EXPECT_TRUE(Send(request));
    return Read();
  }

  // Waits for the server to close the connection, with nothing more said.
  bool Ends() { return !Receive() && unread_.empty(); }

  bool WaitForHangUp() const {
    pollfd event{.fd = socket_, .events = POLLRDHUP};
    return poll(&event, 1, kPatienceSeconds * 1000) == 1;
  }

 private:
  bool Receive() {
    std::string bytes(1 << 16, '\0');
    const ssize_t size = recv(socket_, bytes.data(), bytes.size(), 0);
    EXPECT_FALSE(size < 0 && errno == EAGAIN) << "the server neither answered nor closed";
    if (size > 0) unread_.append(bytes, 0, size);
    return size > 0;
  }

  std::string Take(size_t size) {
    std::string taken = unread_.substr(0, size);
    unread_.erase(0, size);
    return taken;
  }

  int socket_;
  std::string unread_;
};

std::string Get(const std::string& path) { return "GET " + path + " HTTP/1.1\r\n\r\n"; }

std::string Post(const std::string& body) {
  return "POST /echo HTTP/1.1\r\nContent-Length: " + std::to_string(body.size()) + "\r\n\r\n" +
         body;
}

std::set<int> OpenDescriptors() {
  std::set<int> descriptors;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    descriptors.insert(std::stoi(entry.path().filename()));
  }
  std::erase_if(descriptors, [](int listed) { return fcntl(listed, F_GETFD) < 0; });
  return descriptors;
}

class HttpServerTest : public testing::Test {
 protected:
  using Respond = HttpServer::Respond;

  void Start(const HttpServer::Options& options = {}) {
    const auto fixed = [](const HttpResponse& response) {
      return [response](const HttpRequest&, const Respond& respond) { respond(response); };
    };
    const auto echo = [](const HttpRequest& request, const Respond& respond) {
      respond({.content_type = request.content_type,
               .body = request.query + "|" + request.authorization + "|" + request.body});
    };
    const auto huge = [](const HttpRequest&, const Respond& respond) {
      respond({.body = std::string(kHugeBytes, 'x')});
    };
    const auto throws = [](const HttpRequest&, const Respond&) { throw std::out_of_range("oops"); };
    const auto hold = [this](const HttpRequest&, Respond respond) {
      const std::scoped_lock lock(mutex_);
      held_.push_back(std::move(respond));
      arrived_.notify_one();
    };
    auto started = HttpServer::Start(options, {{"GET", "/ok", fixed({.body = "fine"})},
                                               {"GET", "/empty", fixed({204, "", "dropped"})},
                                               {"GET", "/odd", fixed({.status = 1000})},
                                               {"POST", "/echo", echo},
                                               {"GET", "/huge", huge},
                                               {"GET", "/throw", throws},
                                               {"GET", "/hold", hold}});
    ASSERT_TRUE(started.ok()) << started.status();
    server_ = *std::move(started);
  }

  // Makes a request that the test itself is to answer.
  Respond Hold(const Client& client) {
    client.Send(Get("/hold"));
    std::unique_lock lock(mutex_);
    arrived_.wait(lock, [this] { return !held_.empty(); });
    Respond respond = std::move(held_.front());
    held_.pop_front();
    return respond;
  }

  std::mutex mutex_;
  std::condition_variable arrived_;
  std::deque<Respond> held_;
  std::unique_ptr<HttpServer> server_;
};

TEST_F(HttpServerTest, HandsTheHandlerEveryPartOfTheRequest) {
  Start();
  const Reply reply = Client(*server_).Ask(
      "POST /echo?a=1&b=%20? HTTP/1.1\r\nauthorization: Bearer t\r\nContent-Type: text/x\r\n"
      "Transfer-Encoding: chunked\r\n\r\n2\r\nab\r\n1\r\nc\r\n0\r\n\r\n");
  EXPECT_EQ(reply.status, 200);
  EXPECT_EQ(reply.body, "a=1&b=%20?|Bearer t|abc");
  EXPECT_THAT(reply.header, HasSubstr("Content-Type: text/x\r\n"));
}

TEST_F(HttpServerTest, AnswersPipelinedRequestsInOrderWithNoBodyForHeadOr204) {
  Start();
  Client client(*server_);
  client.Send(Post("1") + "HEAD /ok HTTP/1.1\r\n\r\n" + Get("/empty") + Post("2"));
  EXPECT_EQ(client.Read().body, "||1");
  EXPECT_THAT(client.ReadHeader().header, HasSubstr("Content-Length: 4\r\n"));
  EXPECT_EQ(client.ReadHeader().status, 204);
  EXPECT_EQ(client.Read().body, "||2");
}

TEST_F(HttpServerTest, ClosesWhenTheClientWantsNoKeepAlive) {
  Start();
  for (const char* request :
       {"GET /ok HTTP/1.0\r\n\r\n", "GET /ok HTTP/1.1\r\nConnection: close\r\n\r\n"}) {
    Client client(*server_);
    EXPECT_EQ(client.Ask(request).body, "fine");
    EXPECT_TRUE(client.Ends());
  }
}

TEST_F(HttpServerTest, InvitesABodyThatIsHeldBack) {
  Start();
  Client client(*server_);
  const auto* header = "POST /echo HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n";
  EXPECT_EQ(client.Ask(header).status, 100);
  EXPECT_EQ(client.Ask("hi").body, "||hi");
}

TEST_F(HttpServerTest, ExplainsWrongPathsWrongMethodsAndBrokenHandlers) {
  Start();
  Client client(*server_);
  const Reply missing = client.Ask(Get("/nope"));
  EXPECT_EQ(missing.status, 404);
  EXPECT_EQ(missing.body, R"({"error":"no such path: /nope"})");
  const Reply refused = client.Ask("DELETE /ok HTTP/1.1\r\n\r\n");
  EXPECT_EQ(refused.status, 405);
  EXPECT_THAT(refused.header, HasSubstr("Allow: GET, HEAD\r\n"));
  EXPECT_EQ(client.Ask(Get("/throw")).body, R"({"error":"oops"})");
  EXPECT_EQ(client.Ask(Get("/odd")).status, 500);
}

TEST_F(HttpServerTest, AcceptsRequestsExactlyAtTheLimits) {
  Start();
  const std::string body(1 << 20, 'b');
  EXPECT_TRUE(Client(*server_).Ask(Post(body)).body == "||" + body);
  const std::string query((16 << 10) - Get("/ok?").size(), 'q');
  EXPECT_EQ(Client(*server_).Ask(Get("/ok?" + query)).status, 200);
  EXPECT_EQ(Client(*server_).Ask(Get("/ok?q" + query)).status, 431);
}

TEST_F(HttpServerTest, ABadRequestEndsOnlyItsOwnConnection) {
  Start();
  std::string many_fields;
  while (many_fields.size() < 17 << 10) many_fields += "A: b\r\n";
  const std::string post = "POST /echo HTTP/1.1\r\n";
  const std::string chunked = post + "Transfer-Encoding: chunked\r\n\r\n";
  const std::string large(1 << 20, 'x');
  const std::vector<std::pair<std::string, int>> cases = {
      {"\x16\x03\x01 not HTTP\r\n\r\n", 400},
      {"GET /ok HTTP/9.9\r\n\r\n", 400},
      {"GET /ok HTTP/1.1\r\nHalf: sen", 400},
      {post + "Content-Length: 5\r\n\r\nab", 400},
      {post + "Content-Length: -1\r\n\r\n", 400},
      {post + "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", 400},
      {post + "Transfer-Encoding: gzip\r\n\r\n", 400},
      {post + "Content-Length: 99999999999\r\n\r\n", 413},
      {Post(large + "x"), 413},
      {chunked + "100000\r\n" + large + "\r\n1\r\nx\r\n0\r\n\r\n", 413},
      {post + "A: " + large, 431},
      {post + many_fields + "\r\n", 431},
      {chunked + "0\r\nTrailer: " + large, 431},
  };
  Client bystander(*server_);
  for (const auto& [request, status] : cases) {
    SCOPED_TRACE(request.substr(0, 80));
    Client client(*server_);
    client.Send(request);
    client.StopSending();
    const Reply reply = client.Read();
    EXPECT_EQ(reply.status, status);
    EXPECT_THAT(reply.header, HasSubstr("Connection: close\r\n"));
    EXPECT_TRUE(client.Ends());
    EXPECT_EQ(bystander.Ask(Get("/ok")).body, "fine");
  }
}

TEST_F(HttpServerTest, ATrickleOfBytesDoesNotPutOffTheReadDeadline) {
  Start({.read_timeout = 50ms});
  Client client(*server_);
  client.Send("GET /ok?");
  int sent = 0;
  for (; sent < 4000 && client.Send("x"); ++sent) std::this_thread::sleep_for(5ms);
  EXPECT_LT(sent, 4000);
  EXPECT_TRUE(client.Ends());
}

TEST_F(HttpServerTest, DropsAClientThatDoesNotRead) {
  Start({.write_timeout = 50ms});
  Client client(*server_);
  client.Send(Get("/huge"));
  ASSERT_EQ(client.ReadHeader().status, 200);
  client.Send("unread, so that closing resets the connection");
  EXPECT_TRUE(client.WaitForHangUp());
}

TEST_F(HttpServerTest, ASilentHandlerGives503AndItsLateAnswerIsDropped) {
  Start({.handler_timeout = 100ms});
  Client client(*server_);
  const Respond late = Hold(client);
  EXPECT_EQ(client.Read().status, 503);
  Hold(client);
  late({.body = "meant for the first request"});
  EXPECT_EQ(client.Read().status, 503);
}

TEST_F(HttpServerTest, OnlyTheFirstAnswerCountsAndOthersAreServedMeanwhile) {
  Start();
  Client client(*server_);
  const Respond respond = Hold(client);
  EXPECT_EQ(Client(*server_).Ask(Get("/ok")).body, "fine");
  respond({.body = "first"});
  respond({.body = "second"});
  EXPECT_EQ(client.Read().body, "first");
  EXPECT_EQ(client.Ask(Get("/ok")).body, "fine");
}

TEST_F(HttpServerTest, MayBeAnsweredWhileAndAfterItIsDestroyed) {
  for (int round = 0; round < 50; ++round) {
    Start();
    Client client(*server_);
    const Respond respond = Hold(client);
    const std::jthread racing(respond, HttpResponse{});
    server_.reset();
    respond({});
    EXPECT_TRUE(client.WaitForHangUp());
  }
}

TEST_F(HttpServerTest, AProbeReplacesTheLongestIdleConnection) {
  Start({.max_connections = 3});
  Client waiting(*server_);
  const Respond respond = Hold(waiting);
  Client older(*server_);
  Client newer(*server_);
  EXPECT_EQ(Client(*server_).Ask(Get("/ok")).body, "fine");
  EXPECT_TRUE(older.Ends());
  EXPECT_EQ(newer.Ask(Get("/ok")).body, "fine");
  respond({.body = "kept"});
  EXPECT_EQ(waiting.Read().body, "kept");
}

TEST_F(HttpServerTest, AProbeGetsInEvenIfNoConnectionIsIdle) {
  Start({.max_connections = 1});
  Client waiting(*server_);
  Hold(waiting);
  EXPECT_EQ(Client(*server_).Ask(Get("/ok")).body, "fine");
  EXPECT_TRUE(waiting.Ends());
}

TEST_F(HttpServerTest, RestsWhileOutOfDescriptorsAndThenServesAgain) {
  Start();
  Client idle(*server_);
  ASSERT_EQ(idle.Ask(Get("/ok")).body, "fine");
  Client queued;
  rlimit usual{};
  ASSERT_EQ(getrlimit(RLIMIT_NOFILE, &usual), 0);
  const rlimit none{.rlim_cur = 0, .rlim_max = usual.rlim_max};

  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &none), 0);
  queued.Connect("127.0.0.1", *server_);
  const bool made_room = idle.Ends();
  const std::clock_t before = std::clock();
  std::this_thread::sleep_for(300ms);
  const std::clock_t processor_time = std::clock() - before;
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &usual), 0);

  EXPECT_TRUE(made_room);
  EXPECT_LT(processor_time, CLOCKS_PER_SEC / 20);
  EXPECT_EQ(queued.Ask(Get("/ok")).body, "fine");
}

TEST_F(HttpServerTest, LeavesNoDescriptorToChildrenOrBehind) {
  const std::set<int> before = OpenDescriptors();
  Start();
  {
    Client client(*server_);
    ASSERT_EQ(client.Ask(Get("/ok")).body, "fine");
    for (const int descriptor : OpenDescriptors()) {
      if (!before.contains(descriptor)) {
        EXPECT_EQ(fcntl(descriptor, F_GETFD), FD_CLOEXEC) << descriptor;
      }
    }
    server_.reset();
  }
  EXPECT_EQ(OpenDescriptors(), before);
}

TEST_F(HttpServerTest, ServesIpv6) {
  if (!std::filesystem::exists("/proc/sys/net/ipv6/conf/lo")) GTEST_SKIP() << "no IPv6 here";
  Start({.host = "::1"});
  Client client(AF_INET6);
  client.Connect("::1", *server_);
  EXPECT_EQ(client.Ask(Get("/ok")).body, "fine");
}

TEST_F(HttpServerTest, SharesAPortOnlyWhenAsked) {
  Start({.reuse_port = true});
  const uint16_t port = server_->port();
  EXPECT_TRUE(HttpServer::Start({.port = port, .reuse_port = true}, {}).ok());
  EXPECT_THAT(HttpServer::Start({.port = port}, {}).status().ToString(),
              HasSubstr(std::to_string(port) + " of 127.0.0.1: Address already in use"));
}

TEST_F(HttpServerTest, RefusesOptionsThatCannotWork) {
  EXPECT_TRUE(absl::IsInvalidArgument(HttpServer::Start({.host = ""}, {}).status()));
  EXPECT_TRUE(absl::IsInvalidArgument(HttpServer::Start({.max_connections = 0}, {}).status()));
  EXPECT_TRUE(
      absl::IsInvalidArgument(HttpServer::Start({.max_header_bytes = 1 << 16}, {}).status()));
}

TEST(JsonErrorTest, EscapesAnyBytes) {
  const HttpResponse response = JsonError(400, "\"a\\b\"\n\x01 é \xff");
  EXPECT_EQ(response.status, 400);
  EXPECT_EQ(response.body, R"({"error":"\"a\\b\"\n\u0001 é �"})");
}

}  // namespace
}  // namespace paceline
