#include "cli/control.h"

#include <fmt/core.h>
#include <google/protobuf/struct.pb.h>
#include <google/protobuf/util/json_util.h>
#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>

#include <thread>
#include <utility>

#include "cli/help.h"
#include "cli/launcher/fleet.h"
#include "core/base/printable.h"
#include "core/base/status_macros.h"
#include "core/runtime/identity.h"
#include "core/spec/json.h"
#include "io/posix/disk.h"
#include "io/rpc/rpc.h"
#include "io/tls/authority.h"
#include "proto/services.grpc.pb.h"

namespace paceline {
namespace {

using google::protobuf::Empty;

constexpr auto kCallTimeout = std::chrono::seconds(10);
constexpr auto kPollInterval = std::chrono::milliseconds(50);
constexpr auto kMaxWaitForAStep = std::chrono::minutes(10);
constexpr size_t kMaxProcessesBytes = 64 << 20;

absl::StatusOr<std::string> FindCoordinator(const std::string& directory) {
  const absl::StatusOr<std::string> text = ReadInput(ProcessesPath(directory), kMaxProcessesBytes);
  RETURN_IF_ERROR(WithAdvice(
      text.status(), "Name the --out directory of a `paceline run`; `--help` has the other ways"));
  google::protobuf::ListValue processes;
  if (google::protobuf::util::JsonStringToMessage(*text, &processes).ok()) {
    for (google::protobuf::Value& process : *processes.mutable_values()) {
      auto& fields = *process.mutable_struct_value()->mutable_fields();
      if (fields["role"].string_value() == "coordinator") return fields["grpc"].string_value();
    }
  }
  return absl::NotFoundError(fmt::format(
      "no job is running in {}. `paceline inspect` lists what one has left", directory));
}

class Client {
 public:
  static absl::StatusOr<Client> Open(JobAddress job) {
    if (!job.directory.empty()) {
      ASSIGN_OR_RETURN(job.coordinator, FindCoordinator(job.directory));
      job.token_file = SecretPath(job.directory);
    } else if (job.coordinator.empty()) {
      return absl::InvalidArgumentError("name the job's directory, or give --coordinator");
    }
    RETURN_IF_ERROR(Address::Parse(job.coordinator).status());
    ASSIGN_OR_RETURN(Token token, Token::Load(job.token_file));
    TlsKeys keys{.authority = Authority::OfJob(token).certificate(), .server_name = kJobServerName};
    if (!job.tls_authority_file.empty()) {
      ASSIGN_OR_RETURN(keys, TlsKeys::Load({.authority = job.tls_authority_file}));
    }
    return Client(job.coordinator, std::move(token), std::move(keys));
  }

  template <typename Stub, typename Request, typename Reply>
  absl::StatusOr<Reply> Call(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&,
                                                          Reply*),
                             const Request& request = {}) const {
    grpc::ClientContext context;
    context.AddMetadata("authorization", token_.Header());
    context.set_deadline(std::chrono::system_clock::now() + kCallTimeout);
    Reply reply;
    const grpc::Status status = (Stub(channel_).*method)(&context, request, &reply);
    if (status.ok()) return reply;
    const absl::Status cause = ErrorOf(status, keys_);
    const absl::Status error(cause.code(), fmt::format("the coordinator at {}: {}", address_,
                                                       std::string(cause.message())));
    return absl::IsUnavailable(error) ? WithAdvice(error, "Check that the job is running there")
                                      : error;
  }

 private:
  Client(const std::string& address, Token token, TlsKeys keys)
      : address_(address),
        token_(std::move(token)),
        keys_(std::move(keys)),
        channel_(OpenChannel(address, &keys_)) {}

  std::string address_;
  Token token_;
  TlsKeys keys_;
  std::shared_ptr<grpc::ChannelInterface> channel_;
};

absl::Status AwaitStep(const Client& client, uint64_t wanted) {
  uint64_t step = 0;
  auto deadline = std::chrono::steady_clock::now() + kMaxWaitForAStep;
  for (std::string said;; std::this_thread::sleep_for(kPollInterval)) {
    const absl::StatusOr<pb::Status> status = client.Call(&pb::Process::Stub::GetStatus);
    if (absl::IsUnavailable(status.status())) {
      fmt::print(stderr, "The coordinator has gone, perhaps before step {}.\n", wanted);
      return absl::OkStatus();
    }
    RETURN_IF_ERROR(status.status());
    if (status->step() >= wanted) return absl::OkStatus();
    const std::string& why = status->waiting();
    if (std::exchange(said, why) != why && !why.empty()) {
      fmt::print(stderr, "waiting: {}\n", Printable(why));
    }
    const auto now = std::chrono::steady_clock::now();
    if (std::exchange(step, status->step()) != status->step()) deadline = now + kMaxWaitForAStep;
    if (now > deadline) {
      return absl::DeadlineExceededError(
          fmt::format("the job has stayed at step {} for {} minutes. It will still trace the steps "
                      "when it gets there: run `paceline profile` without --record then",
                      step, kMaxWaitForAStep.count()));
    }
  }
}

}  // namespace

absl::StatusOr<ExitStatus> PrintStatus(const JobAddress& job) {
  ASSIGN_OR_RETURN(const Client client, Client::Open(job));
  ASSIGN_OR_RETURN(const pb::Status status, client.Call(&pb::Process::Stub::GetStatus));
  fmt::print("{}\n", PrintableJson(ToJson(status, 2)));
  return kExitSucceeded;
}

absl::StatusOr<ExitStatus> TakeCheckpoint(const JobAddress& job) {
  ASSIGN_OR_RETURN(const Client client, Client::Open(job));
  ASSIGN_OR_RETURN(const pb::CheckpointReply wanted, client.Call(&pb::Job::Stub::Checkpoint));
  for (std::string said;; std::this_thread::sleep_for(kPollInterval)) {
    ASSIGN_OR_RETURN(const pb::Status status, client.Call(&pb::Process::Stub::GetStatus));
    if (status.has_checkpoint_step() && status.checkpoint_step() >= wanted.step()) {
      fmt::print("The checkpoint of step {} is durable.\n", status.checkpoint_step());
      return kExitSucceeded;
    }
    const std::string& why =
        status.warnings().empty() ? status.waiting() : *status.warnings().rbegin();
    if (std::exchange(said, why) != why && !why.empty()) {
      fmt::print(stderr, "waiting: {}\n", Printable(why));
    }
    if (status.step() < wanted.step() && status.state() == "Recovering") {
      return absl::AbortedError("the job went back to an earlier checkpoint first: ask again");
    }
  }
}

absl::StatusOr<ExitStatus> StopJob(const JobAddress& job) {
  ASSIGN_OR_RETURN(const Client client, Client::Open(job));
  RETURN_IF_ERROR(client.Call(&pb::Job::Stub::Stop).status());
  fmt::print("The job is taking a checkpoint, and will then stop.\n");
  return kExitSucceeded;
}

absl::StatusOr<ExitStatus> ScaleJob(const JobAddress& job, uint32_t workers) {
  ASSIGN_OR_RETURN(const Client client, Client::Open(job));
  pb::ScaleRequest request;
  request.set_workers(workers);
  RETURN_IF_ERROR(client.Call(&pb::Job::Stub::Scale, request).status());
  fmt::print("Asked for {} workers.\n", workers);
  return kExitSucceeded;
}

absl::StatusOr<Recording> RecordSteps(const JobAddress& job, uint32_t steps) {
  ASSIGN_OR_RETURN(const Client client, Client::Open(job));
  ASSIGN_OR_RETURN(const pb::Members members, client.Call(&pb::Job::Stub::ListMembers));
  pb::ProfileRequest request;
  request.set_steps(steps);
  ASSIGN_OR_RETURN(const pb::ProfileReply reply, client.Call(&pb::Job::Stub::Profile, request));
  fmt::print(stderr, "Tracing steps {} to {}.\n", reply.from(), reply.to());
  RETURN_IF_ERROR(AwaitStep(client, reply.to()));
  Recording recording{reply.from(), reply.to(), {"coordinator-0"}};
  for (const pb::Members::Member& member : members.members()) {
    if (member.connected())
      recording.processes.push_back(ProcessName(member.role(), member.index()));
  }
  return recording;
}

}  // namespace paceline
