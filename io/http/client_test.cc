#include "io/http/client.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <thread>

#include "io/http/server.h"
#include "io/http/url.h"

namespace paceline {
namespace {

class HttpClientTest : public testing::Test {
 protected:
  void SetUp() override {
    const auto echo = [](const HttpRequest& request, const HttpServer::Respond& respond) {
      respond({.status = std::stoi(request.wildcards[0]),
               .body = request.wildcards[1] + request.authorization + request.body});
    };
    const auto ignore = [this](const HttpRequest&, const HttpServer::Respond&) {
      ignored_.request_stop();
    };
    server_ = *HttpServer::Start({}, {{"POST", "/echo/*/*", echo}, {"GET", "/silence", ignore}});
    client_ = *HttpClient::Create({.url = "http://127.0.0.1:" + std::to_string(server_->port())});
  }

  std::stop_source ignored_;
  std::unique_ptr<HttpServer> server_;
  std::shared_ptr<HttpClient> client_;
};

TEST_F(HttpClientTest, AnyTextSurvivesAsOneSegment) {
  const std::string text = "a/../b?c=d&e#f %25+\n\xff";
  const auto reply = client_->Send(
      {.method = "POST", .target = "/echo/409/" + PercentEncode(text), .token = "t", .body = "!"});
  ASSERT_TRUE(reply.ok()) << reply.status();
  EXPECT_EQ(reply->status, 409);
  EXPECT_EQ(reply->body, text + "Bearer t!");
}

TEST(HttpClientAddressTest, ReachesAnIpv6AddressInBrackets) {
  const auto greet = [](const HttpRequest&, const HttpServer::Respond& respond) {
    respond({.body = "hello"});
  };
  const auto server = *HttpServer::Start({.host = "::1"}, {{"GET", "/greeting", greet}});
  const auto client =
      *HttpClient::Create({.url = "http://[::1]:" + std::to_string(server->port())});
  const auto reply = client->Send({.target = "/greeting"});
  ASSERT_TRUE(reply.ok()) << reply.status();
  EXPECT_EQ(reply->body, "hello");
}

TEST_F(HttpClientTest, OnlyASuccessIsReadByLine) {
  std::vector<std::string> lines;
  HttpClient::Request request{.method = "POST",
                              .target = "/echo/200/a",
                              .body = "\n\nb\n",
                              .on_line = [&](std::string_view line) {
                                lines.emplace_back(line);
                                return absl::OkStatus();
                              }};
  EXPECT_EQ(client_->Send(request)->body, "");
  request.target = "/echo/500/a";
  EXPECT_EQ(client_->Send(request)->body, "a\n\nb\n");
  EXPECT_THAT(lines, testing::ElementsAre("a", "", "b"));
}

TEST_F(HttpClientTest, EveryExchangeIsBounded) {
  EXPECT_TRUE(absl::IsOutOfRange(
      client_->Send({.method = "POST", .target = "/echo/200/long", .max_reply_bytes = 3})
          .status()));
  EXPECT_TRUE(absl::IsCancelled(
      client_->Send({.target = "/silence", .stop = ignored_.get_token()}).status()));
  EXPECT_TRUE(absl::IsDeadlineExceeded(
      client_->Send({.target = "/silence", .timeout = std::chrono::milliseconds(20)}).status()));
  server_.reset();
  EXPECT_TRUE(absl::IsUnavailable(client_->Send({.target = "/silence"}).status()));
}

TEST_F(HttpClientTest, ATokenCannotAddHeaders) {
  EXPECT_TRUE(absl::IsInvalidArgument(client_->Send({.token = "a\r\nHost: b"}).status()));
}

TEST(HttpClientOptionsTest, AreCheckedAtOnce) {
  EXPECT_THAT(HttpClient::Create({.url = "localhost:1"}).status().ToString(),
              testing::HasSubstr("must start with http"));
  EXPECT_THAT(
      HttpClient::Create({.url = "https://localhost:1", .authority = "no"}).status().ToString(),
      testing::HasSubstr("bad certificate"));
}

TEST(QueryTest, IsDecodedOrRefused) {
  using Values = std::map<std::string, std::string>;
  EXPECT_EQ(ParseQuery("a=1%3D2+3&&b&c=="), (Values{{"a", "1=2 3"}, {"b", ""}, {"c", "="}}));
  for (const char* bad : {"a=%", "a=%4", "a=%4g", "a=%-1", "a=1&a=2"}) {
    EXPECT_EQ(ParseQuery(bad), std::nullopt) << bad;
  }
}

}  // namespace
}  // namespace paceline
