// The REST job API: takes requests from the HTTP server to threads that may block, checks their
// form, and turns results into responses. It keeps no state, so every replica serves it.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "io/http/server.h"
#include "operator/api/job_calls.h"

namespace paceline::kube {

class JobApi {
 public:
  // Serves only the namespace `ns`, unless that is empty.
  JobApi(Client& client, FilePods& file_pods, std::string ns);

  // For a server that is gone before this is.
  std::vector<HttpServer::Route> Routes();
  // A GET of `path`, for callers whose RBAC allows that path.
  HttpServer::Route Guard(const std::string& path, const std::function<HttpResponse()>& answer);

 private:
  // Runs `serve` on one of its threads.
  HttpServer::Handler Blocking(const std::function<HttpResponse(const HttpRequest&)>& serve);
  void Work(const std::stop_token& stop);
  absl::StatusOr<Json> Serve(const JobRoute& route, const HttpRequest& request);

  Client& client_;
  FilePods& file_pods_;
  std::string ns_;

  std::mutex mutex_;
  std::condition_variable_any added_;
  std::deque<std::function<void()>> waiting_;  // Guarded by mutex_.
  std::vector<std::jthread> threads_;
};

}  // namespace paceline::kube
