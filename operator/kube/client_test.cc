// The answers that a real API server cannot be made to give on cue. e2e/cluster has the real one.
#include "operator/kube/client.h"

#include <fmt/core.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <deque>
#include <thread>

#include "io/http/server.h"
#include "io/http/url.h"
#include "operator/kube/election.h"
#include "operator/kube/reflector.h"

namespace paceline::kube {
namespace {

class ScriptedApiTest : public testing::Test, public Reflector::Listener {
 protected:
  // Gives these answers in turn, and asks for a stop at the first request beyond them.
  void Script(std::deque<HttpResponse> answers) {
    answers_ = std::move(answers);
    const auto answer = [this](const HttpRequest& request, const HttpServer::Respond& respond) {
      auto query = *ParseQuery(request.query);
      const std::scoped_lock lock(mutex_);
      requests_.push_back(request.authorization + query["continue"] + query["resourceVersion"]);
      limit_ = query["limit"].empty() ? limit_ : query["limit"];
      if (answers_.empty()) return static_cast<void>(stop_.request_stop());
      respond(answers_.front());
      answers_.pop_front();
    };
    server_ = *HttpServer::Start({}, {{"GET", "/things", answer}});
  }

  std::vector<std::string> requests() {
    const std::scoped_lock lock(mutex_);
    return requests_;
  }

  void OnListBegin() override { heard_ += "["; }
  void OnListed(const Json& object) override { heard_ += TextAt(object, "name"); }
  void OnListEnd() override { heard_ += "]"; }
  void OnEvent(const Json& object, bool deleted) override {
    heard_ += (deleted ? "-" : "+") + TextAt(object, "name");
  }

  std::string token_;
  std::string heard_;
  std::string limit_;  // Of the last listing.
  std::stop_source stop_;
  Client client_{
      {.credentials =
           [this] {
             return Credentials{{fmt::format("http://127.0.0.1:{}", server_->port())}, token_};
           },
       .stop = stop_.get_token()}};

 private:
  std::mutex mutex_;
  std::deque<HttpResponse> answers_;
  std::vector<std::string> requests_;
  std::unique_ptr<HttpServer> server_;
};

HttpResponse Ok(std::string body) { return {.body = std::move(body)}; }

std::string WatchLine(const char* type, const char* name, int version) {
  const Json object = {{"name", name},
                       {"metadata", {{"resourceVersion", std::to_string(version)}}}};
  return Dump({{"type", type}, {"object", object}}) + "\n";
}

TEST_F(ScriptedApiTest, WaitsAfterA429AndAsksAgain) {
  Script({{.status = 429}, Ok(R"({"a": 1})")});
  const Time began = Now();
  EXPECT_EQ(client_.Get("/things")->at("a"), 1);
  EXPECT_GE(Now() - began, std::chrono::seconds(1));
}

TEST_F(ScriptedApiTest, ReadsItsTokenAgainAfterA401ButOnlyOnce) {
  Script({Ok("{}"), {.status = 401}, Ok("{}"), {.status = 401}, {.status = 401}});
  token_ = "old";
  EXPECT_TRUE(client_.Get("/things").ok());
  token_ = "new";
  EXPECT_TRUE(client_.Get("/things").ok());
  EXPECT_TRUE(absl::IsUnauthenticated(client_.Get("/things").status()));
  EXPECT_THAT(requests(), testing::ElementsAre("Bearer old", "Bearer old", "Bearer new",
                                               "Bearer new", "Bearer new"));
}

TEST_F(ScriptedApiTest, TellsAConflictFromATakenName) {
  Script({{.status = 409, .body = R"({"reason": "Conflict", "message": "changed"})"},
          {.status = 409, .body = R"({"reason": "AlreadyExists"})"},
          Ok("<html>")});
  EXPECT_EQ(client_.Get("/things").status(), absl::AbortedError("changed"));
  EXPECT_TRUE(absl::IsAlreadyExists(client_.Get("/things").status()));
  EXPECT_TRUE(absl::IsUnavailable(client_.Get("/things").status()));
}

TEST_F(ScriptedApiTest, ListsInPagesAndAgainOnlyWhenItsVersionHasExpired) {
  const auto first_page = Ok(R"({"items": [{"name": "a"}], "metadata": {"continue": "p/2+"}})");
  Script(
      {first_page,
       {.status = 410},
       first_page,
       Ok(R"({"items": [{"name": "b"}], "metadata": {"resourceVersion": "5"}})"),
       Ok(WatchLine("ADDED", "c", 6) + WatchLine("DELETED", "a", 7) + WatchLine("BOOKMARK", "", 9)),
       {.status = 500},
       Ok("{\"type\": \"ERROR\", \"object\": {\"code\": 410}}\n"),
       Ok(R"({"items": [{"name": "d"}], "metadata": {"resourceVersion": "20"}})")});
  Reflector reflector(client_, "/things", "", *this);
  reflector.Run(stop_.get_token());
  EXPECT_EQ(heard_, "[a[ab]+c-a[d]");
  EXPECT_THAT(requests(), testing::ElementsAre("", "p/2+", "", "p/2+", "5", "9", "9", "", "20"));
  EXPECT_TRUE(reflector.AwaitWrite({{"metadata", {{"resourceVersion", "9"}}}}, {}, {}));
  EXPECT_FALSE(reflector.AwaitWrite({{"metadata", {{"resourceVersion", "100"}}}}, {}, {}));
}

TEST_F(ScriptedApiTest, AsksForSmallerPagesIfOneIsTooLarge) {
  Script({Ok(std::string(HttpClient::Request().max_reply_bytes + 1, ' ')),
          Ok(R"({"items": [{"name": "a"}], "metadata": {"resourceVersion": "5"}})")});
  Reflector(client_, "/things", "", *this).Run(stop_.get_token());
  EXPECT_THAT(requests(), testing::ElementsAre("", "", "5"));
  EXPECT_EQ(limit_, "25");
}

TEST(ElectionTest, ALeadThatLapsesDuringASlowRenewalIsWonAnew) {
  constexpr std::chrono::seconds kTerm(1);
  std::stop_source stop;
  std::atomic<int> reads = 0;
  std::string lease = "{}";
  const auto read = [&](const HttpRequest&, const HttpServer::Respond& respond) {
    if (++reads == 2) {
      std::this_thread::sleep_for(kTerm);
      stop.request_stop();
    }
    respond(Ok(lease));
  };
  const auto write = [&](const HttpRequest& request, const HttpServer::Respond& respond) {
    lease = request.body;
    respond(Ok(lease));
  };
  const char* path = "/apis/coordination.k8s.io/v1/namespaces/ns/leases/lease";
  const auto server = *HttpServer::Start({}, {{"GET", path, read}, {"PUT", path, write}});
  const std::string url = fmt::format("http://127.0.0.1:{}", server->port());
  Client client({.credentials = [&] { return Credentials{{url}}; }});
  int elections = 0;
  Election(client, {"ns", "lease", "me", kTerm}).Run(stop.get_token(), [&] { ++elections; });
  EXPECT_EQ(elections, 2);
}

}  // namespace
}  // namespace paceline::kube
