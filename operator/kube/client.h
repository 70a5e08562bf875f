// Calls to the Kubernetes API. Any number of threads may share a client.
//
// It keeps to a rate, waits as told after a 429, and follows rotated credentials. A refusal becomes
// a status with the server's own message:
//
//   400, 422 InvalidArgument    403 PermissionDenied    409 AlreadyExists, or Aborted for a
//   conflict 401 Unauthenticated         404 NotFound            410 FailedPrecondition    others
//   Unavailable
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <stop_token>
#include <string>

#include "absl/status/statusor.h"
#include "core/base/types.h"
#include "operator/kube/credentials.h"
#include "operator/kube/json.h"
#include "operator/kube/resources.h"

namespace paceline::kube {

class Client {
 public:
  struct Options {
    std::function<absl::StatusOr<Credentials>()> credentials;
    std::stop_token stop;  // Ends every call.
    Duration timeout = std::chrono::seconds(15);
    double calls_per_second = 100;  // After a burst of two seconds' worth.
    // Hears of each exchange. The status is 0 if there was no reply.
    std::function<void(const std::string& method, int status)> on_reply;
  };

  explicit Client(Options options) : options_(std::move(options)) {}

  // Those that the next call would use.
  absl::StatusOr<Credentials> CurrentCredentials();

  absl::StatusOr<std::string> GetText(const std::string& path);
  absl::StatusOr<Json> Get(const std::string& path) { return Call("GET", path, nullptr); }
  absl::StatusOr<Json> Create(const std::string& path, const Json& object) {
    return Call("POST", path + "?fieldValidation=Strict", object);
  }
  // Returns what Create() would, and makes nothing.
  absl::StatusOr<Json> TryCreate(const std::string& path, const Json& object) {
    return Call("POST", path + "?fieldValidation=Strict&dryRun=All", object);
  }
  // Creates the object, or sets these of its fields.
  absl::StatusOr<Json> Apply(const Resource& resource, Json object);
  absl::StatusOr<Json> Update(const std::string& path, const Json& object) {
    return Call("PUT", path, object);
  }
  // A JSON merge patch or, if `strategic`, the kind that only built-in types take.
  absl::StatusOr<Json> Patch(const std::string& path, const Json& patch, bool strategic = false);
  // Fails with Aborted unless the object has the `uid` and `resourceVersion` in `preconditions`.
  absl::StatusOr<Json> Delete(const std::string& path, const Json& preconditions = Json::object(),
                              std::optional<int64_t> grace_seconds = std::nullopt);

  // Hands over each event until the server ends the watch, or either side has an error.
  absl::Status Watch(const std::string& path, Duration timeout,
                     const std::function<absl::Status(const Json&)>& on_event);

 private:
  struct Session {
    Credentials credentials;
    std::shared_ptr<HttpClient> http;
  };

  absl::StatusOr<Json> Call(const char* method, const std::string& path, const Json& body,
                            const char* content_type = "application/json");
  absl::StatusOr<std::string> Send(HttpClient::Request request, Duration timeout);
  absl::StatusOr<Session> CurrentSession(bool reload);
  Time TakeTurn();

  Options options_;
  std::mutex mutex_;
  Session session_;  // Guarded by mutex_, as are the two below.
  Time reload_at_{};
  Time next_turn_{};
};

// Returns false, and at once, if a stop is requested.
bool SleepUntil(Time time, const std::stop_token& stop);

inline Time Now() { return std::chrono::steady_clock::now(); }

}  // namespace paceline::kube
