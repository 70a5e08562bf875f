#include "services/page/live_page.h"

#include <fmt/format.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>

#include <array>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <span>
#include <thread>
#include <utility>

#include "io/posix/disk.h"
#include "services/page/html.h"
#include "tools/view/run_view.h"
#include "tools/view/view_json.h"

namespace paceline {
namespace {

constexpr std::string_view kPageTokenPurpose = "paceline page";
constexpr size_t kPageTokenBytes = 16;
// A long ledger is read over several replies, so that the present is shown at once.
constexpr auto kReadingTime = std::chrono::milliseconds(500);
// Between rounds of replies, so that any number of viewers cost no more than a few.
constexpr auto kRest = std::chrono::milliseconds(100);

class ViewReader {
 public:
  explicit ViewReader(LivePageOptions options)
      : options_(std::move(options)), view_(disk_, options_.directory) {}

  void Ask(HttpServer::Respond respond) {
    pb::Status status = options_.status();
    const std::scoped_lock lock(mutex_);
    status_ = std::move(status);
    askers_.push_back(std::move(respond));
    if (!thread_.joinable()) thread_ = std::jthread(std::bind_front(&ViewReader::Serve, this));
    asked_.notify_one();
  }

 private:
  void Serve(const std::stop_token& stop) {
    Present present{.trainers_per_worker = options_.trainers_per_worker,
                    .token = PageToken(options_.job_token).text()};
    std::unique_lock lock(mutex_);
    while (asked_.wait(lock, stop, [&] { return !askers_.empty(); }) && !stop.stop_requested()) {
      const std::vector<HttpServer::Respond> askers = std::exchange(askers_, {});
      present.status = status_;
      lock.unlock();
      const HttpResponse response = Answer(present, stop);
      for (const HttpServer::Respond& respond : askers) respond(response);
      lock.lock();
      asked_.wait_for(lock, stop, kRest, [] { return false; });
    }
  }

  HttpResponse Answer(Present& present, const std::stop_token& stop) {
    const auto deadline = std::chrono::steady_clock::now() + kReadingTime;
    while (view_.Advance() && !stop.stop_requested() &&
           std::chrono::steady_clock::now() < deadline) {
    }
    const auto now = std::chrono::system_clock::now().time_since_epoch();
    present.now = std::chrono::duration<double>(now).count();
    return {.body = ViewJson(view_, present)};
  }

  const LivePageOptions options_;
  Disk disk_;
  RunView view_;  // The thread's alone.

  std::mutex mutex_;
  std::condition_variable_any asked_;
  std::vector<HttpServer::Respond> askers_;  // Guarded by mutex_.
  pb::Status status_;                        // Guarded by mutex_.
  std::jthread thread_;                      // Started by the first viewer.
};

}  // namespace

Token PageToken(const Token& job_token) {
  const std::string& key = job_token.text();
  std::array<unsigned char, EVP_MAX_MD_SIZE> mac{};
  if (HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()),
           reinterpret_cast<const unsigned char*>(kPageTokenPurpose.data()),
           kPageTokenPurpose.size(), mac.data(), nullptr) == nullptr) {
    return Token::Generate();  // Which nobody knows, unlike zeros.
  }
  return Token(fmt::format("{:02x}", fmt::join(std::span(mac).first(kPageTokenBytes), "")));
}

std::vector<HttpServer::Route> LivePageRoutes(LivePageOptions options) {
  const auto page = [](const HttpRequest&, const HttpServer::Respond& respond) {
    respond({.content_type = "text/html; charset=utf-8", .body = LivePageHtml()});
  };
  const std::array tokens = {options.job_token, PageToken(options.job_token)};
  const auto view = [tokens, reader = std::make_shared<ViewReader>(std::move(options))](
                        const HttpRequest& request, HttpServer::Respond respond) {
    for (const Token& token : tokens) {
      if (token.Authorizes(request.authorization)) return reader->Ask(std::move(respond));
    }
    respond(
        JsonError(401, "send the job's or the page's token as `Authorization: Bearer <token>`"));
  };
  return {{"GET", "/", page}, {"GET", "/v1/view", view}};
}

}  // namespace paceline
