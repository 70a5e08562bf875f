#include "services/coordinator/api.h"

#include <fmt/core.h>
#include <google/protobuf/util/json_util.h>

#include <algorithm>
#include <future>
#include <memory>
#include <utility>

#include "core/spec/limits.h"
#include "proto/services.grpc.pb.h"
#include "services/host/routes.h"

namespace paceline {
namespace {

using google::protobuf::Empty;

// Each call is written once, as a function of its request, and served both ways.
template <typename Request, typename Reply>
using Call = absl::StatusOr<Reply> (*)(Coordinator&, const Request&);

absl::StatusOr<pb::Members> DoListMembers(Coordinator& coordinator, const Empty& /*request*/) {
  pb::Members members;
  coordinator.members().Describe(members);
  return members;
}

absl::StatusOr<pb::CheckpointReply> DoCheckpoint(Coordinator& coordinator,
                                                 const Empty& /*request*/) {
  pb::CheckpointReply reply;
  reply.set_step(coordinator.RequestCheckpoint());
  return reply;
}

absl::StatusOr<Empty> DoStop(Coordinator& coordinator, const Empty& /*request*/) {
  coordinator.Stop();
  return Empty();
}

absl::StatusOr<Empty> DoScale(Coordinator& coordinator, const pb::ScaleRequest& request) {
  if (request.workers() < 1 || std::cmp_greater(request.workers(), kMaxWorkers)) {
    return absl::InvalidArgumentError(fmt::format("workers must be from 1 to {}", kMaxWorkers));
  }
  coordinator.Scale(request.workers());
  return Empty();
}

absl::StatusOr<pb::ProfileReply> DoProfile(Coordinator& coordinator,
                                           const pb::ProfileRequest& request) {
  constexpr uint32_t kMaxSteps = 100;
  if (request.steps() > kMaxSteps) {
    return absl::InvalidArgumentError(fmt::format("steps must be from 1 to {}", kMaxSteps));
  }
  const pb::ProfileSpec::Range range = coordinator.RequestProfile(std::max(request.steps(), 1U));
  pb::ProfileReply reply;
  reply.set_from(range.from());
  reply.set_to(range.to());
  return reply;
}

template <typename Request, typename Reply>
HttpServer::Handler OverHttp(const OnCoordinator& on_coordinator, Call<Request, Reply> call,
                             int success) {
  return [=](const HttpRequest& http, const HttpServer::Respond& respond) {
    Request request;
    const auto parsed =
        google::protobuf::util::JsonStringToMessage(http.body.empty() ? "{}" : http.body, &request);
    if (!parsed.ok()) return respond(JsonError(400, "bad body: " + parsed.message().as_string()));
    on_coordinator([=](Coordinator& coordinator) {
      const absl::StatusOr<Reply> reply = call(coordinator, request);
      respond(reply.ok() ? JsonResponse(success, *reply)
                         : JsonError(400, std::string(reply.status().message())));
    });
  };
}

class JobService final : public pb::Job::Service {
 public:
  JobService(OnCoordinator on_coordinator, Token token)
      : on_coordinator_(std::move(on_coordinator)), token_(std::move(token)) {}

  grpc::Status ListMembers(grpc::ServerContext* context, const Empty* request,
                           pb::Members* reply) override {
    return Serve(*context, DoListMembers, *request, *reply);
  }
  grpc::Status Checkpoint(grpc::ServerContext* context, const Empty* request,
                          pb::CheckpointReply* reply) override {
    return Serve(*context, DoCheckpoint, *request, *reply);
  }
  grpc::Status Stop(grpc::ServerContext* context, const Empty* request, Empty* reply) override {
    return Serve(*context, DoStop, *request, *reply);
  }
  grpc::Status Scale(grpc::ServerContext* context, const pb::ScaleRequest* request,
                     Empty* reply) override {
    return Serve(*context, DoScale, *request, *reply);
  }
  grpc::Status Profile(grpc::ServerContext* context, const pb::ProfileRequest* request,
                       pb::ProfileReply* reply) override {
    return Serve(*context, DoProfile, *request, *reply);
  }

 private:
  template <typename Request, typename Reply>
  grpc::Status Serve(const grpc::ServerContext& context, Call<Request, Reply> call,
                     const Request& request, Reply& reply) {
    if (grpc::Status allowed = Authenticate(context, token_); !allowed.ok()) return allowed;
    const auto promise = std::make_shared<std::promise<absl::StatusOr<Reply>>>();
    auto future = promise->get_future();
    on_coordinator_(
        [=](Coordinator& coordinator) { promise->set_value(call(coordinator, request)); });
    // The caller's deadline, and the end of the process, both cancel the call.
    while (future.wait_for(std::chrono::milliseconds(50)) != std::future_status::ready) {
      if (context.IsCancelled()) return grpc::Status::CANCELLED;
    }
    absl::StatusOr<Reply> result = future.get();
    if (!result.ok()) {
      return {grpc::StatusCode::INVALID_ARGUMENT, std::string(result.status().message())};
    }
    reply = *std::move(result);
    return grpc::Status::OK;
  }

  OnCoordinator on_coordinator_;
  Token token_;
};

// It does not wait for the loop, which would only make the next heartbeat late.
class LivenessService final : public pb::Liveness::Service {
 public:
  LivenessService(OnCoordinator on_coordinator, Token token)
      : on_coordinator_(std::move(on_coordinator)), token_(std::move(token)) {}

  grpc::Status Beat(grpc::ServerContext* context, const pb::Heartbeat* request,
                    Empty* /*reply*/) override {
    if (grpc::Status allowed = Authenticate(*context, token_); !allowed.ok()) return allowed;
    on_coordinator_([beat = *request](Coordinator& coordinator) {
      coordinator.OnHeartbeat(beat.role(), beat.index(), beat.instance());
    });
    return grpc::Status::OK;
  }

 private:
  OnCoordinator on_coordinator_;
  Token token_;
};

}  // namespace

Host::Extras CoordinatorApi(const OnCoordinator& on_coordinator, const Token& token) {
  const auto route = [&](const char* method, const char* path, auto call, int success) {
    return HttpServer::Route{method, path,
                             WithToken(token, OverHttp(on_coordinator, call, success))};
  };
  return {
      .routes = {route("GET", "/v1/members", DoListMembers, 200),
                 route("POST", "/v1/checkpoint", DoCheckpoint, 202),
                 route("POST", "/v1/stop", DoStop, 202), route("POST", "/v1/scale", DoScale, 202),
                 route("POST", "/v1/profile", DoProfile, 202)},
      .services = {std::make_shared<JobService>(on_coordinator, token),
                   std::make_shared<LivenessService>(on_coordinator, token)}};
}

}  // namespace paceline
