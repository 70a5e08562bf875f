#include "services/host/host.h"

#include <fmt/core.h>
#include <sys/resource.h>

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "core/base/status_macros.h"
#include "io/log.h"
#include "io/posix/memory.h"
#include "io/tls/authority.h"
#include "services/host/heartbeat.h"
#include "services/host/process_service.h"
#include "services/host/routes.h"
#include "services/host/watchdog.h"

namespace paceline {
namespace {

// Describing a node at every event would show in a small model's step time.
constexpr Duration kStatusInterval = std::chrono::milliseconds(20);
constexpr Duration kTimeToFlush = std::chrono::milliseconds(250);
constexpr uint64_t kLoopBytes = 8 << 20;

// A server has a link to each worker, and a descriptor for each buffer shared with it.
void RaiseDescriptorLimit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

absl::StatusOr<TlsKeys> DeriveKeys(const Token& token, const HostOptions& options) {
  if (!IsLoopback(options.host) && options.encryption != pb::ENCRYPTION_NONE) {
    RETURN_IF_ERROR(token.CheckIsLong());
  }
  TlsKeys keys =
      Authority::OfJob(token).Issue({kJobServerName, Hostname(), options.host, options.advertise});
  if (const char* endorsement = std::getenv(kEndorsementVariable)) keys.certificate += endorsement;
  return keys;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Host>> Host::Create(pb::Role role, uint32_t index,
                                                   HostOptions options) {
  NameLog(RoleName(role), index);
  PlaceLog("", 0);
  RaiseDescriptorLimit();
  ASSIGN_OR_RETURN(Token token, Token::Load(options.token_file));
  options.host = HostToListenOn(options.host);
  const bool has_own_keys = !options.tls_certificate_file.empty();
  if (has_own_keys) options.encryption = pb::ENCRYPTION_ALWAYS;
  if (!options.encryption) {
    ASSIGN_OR_RETURN(options.encryption, EncryptionFromEnvironment());
  }
  ASSIGN_OR_RETURN(TlsKeys keys,
                   has_own_keys ? TlsKeys::Load({options.tls_certificate_file, options.tls_key_file,
                                                 options.tls_authority_file})
                                : DeriveKeys(token, options));
  return std::unique_ptr<Host>(
      new Host(role, index, std::move(options), std::move(token), std::move(keys)));
}

std::unique_ptr<Host> Host::CreateAlone(pb::Role role) {
  return std::unique_ptr<Host>(new Host(role, 0, {}, Token::Generate(), {}));
}

namespace {

// The operator names it. A pod's own name says nothing of where it runs.
std::string NodeName() {
  const char* node = std::getenv("PACELINE_NODE");
  return node != nullptr ? node : Hostname();
}

}  // namespace

Host::Host(pb::Role role, uint32_t index, HostOptions options, Token token, TlsKeys keys)
    : options_(std::move(options)),
      identity_{.role = role,
                .index = index,
                .instance = RandomId(),
                .memory_bytes = MemoryLimit(),
                .node = NodeName(),
                .host = Hostname(),
                .epoch = options_.epoch},
      token_(std::move(token)),
      encryption_(std::move(keys), options_.encryption),
      meter_(*this, options_.metrics),
      signals_(loop_, [this](int /*signal*/) { terminating_ = true; }),
      mailbox_(loop_),
      tasks_([this] { mailbox_.Post([] {}); }),
      transfers_([this] { mailbox_.Post([] {}); }),
      board_(Fd(options_.pulse_fd)),
      network_(loop_, token_, encryption_, &meter_) {}

absl::Status Host::Listen(Extras extras) {
  pb::Endpoints& endpoints = identity_.endpoints;
  std::vector<Token> readers = {token_};
  if (!options_.status_token.empty()) readers.emplace_back(options_.status_token);
  services_.push_back(ProcessService(board_, std::move(readers)));
  services_.insert(services_.end(), extras.services.begin(), extras.services.end());
  Rpc::Options rpc{{options_.host, options_.grpc_port}, options_.reuse_ports};
  for (const auto& service : services_) rpc.services.push_back(service.get());
  ASSIGN_OR_RETURN(const uint16_t grpc_port, network_.ServeGrpc(std::move(rpc)));
  endpoints.set_grpc(Advertised(grpc_port));

  std::vector<HttpServer::Route> routes =
      ProcessRoutes(board_, network_, token_, options_.status_token, extras.gpu_memory);
  routes.insert(routes.end(), extras.routes.begin(), extras.routes.end());
  // A browser, also through a forwarded port, knows no job's authority.
  const auto admits_plain = [this](bool from_loopback) {
    return from_loopback || encryption_.AdmitsPlain(from_loopback);
  };
  ASSIGN_OR_RETURN(http_, HttpServer::Start({.host = options_.host,
                                             .port = options_.http_port,
                                             .reuse_port = options_.reuse_ports,
                                             .certificate = encryption_.keys().certificate,
                                             .key = encryption_.keys().key,
                                             .admits_plain = admits_plain},
                                            std::move(routes)));
  endpoints.set_http(Advertised(http_->port()));

  if (identity_.role != pb::ROLE_COORDINATOR) {
    ASSIGN_OR_RETURN(const uint16_t port, network_.ListenTcp({options_.host, options_.tcp_port}));
    endpoints.set_tcp(Advertised(port));
    endpoints.set_local(fmt::format("paceline-{:016x}", identity_.instance));
    RETURN_IF_ERROR(network_.ListenLocal(endpoints.local()));
  }
  Log(Severity::kInfo,
      fmt::format("serving gRPC on {} and HTTP on {}", endpoints.grpc(), endpoints.http()));
  return absl::OkStatus();
}

ExitStatus Host::Run(Node& node, const pb::Endpoints& coordinator) {
  HeartbeatClient heart(coordinator.grpc(), identity_, token_, encryption_);
  Watchdog::Alarms alarms{.on_stuck = [this](const std::string& what) { board_.SetStuck(what); }};
  if (!coordinator.grpc().empty()) {
    alarms.vouch = [&](const Timeouts& timeouts, const std::stop_token& stop) {
      heart.Beat(timeouts.silence, stop);
    };
  }
  Watchdog watchdog(tasks_, std::move(alarms));

  network_.set_node(&node);
  while (!exit_) {
    if (std::exchange(terminating_, false)) node.OnTerminate();
    Time wake = network_.Tidy();
    wake = std::min(wake, node.Advance());
    wake = std::min(wake, MaybePostStatus(node));
    const Time now = Now();
    const Timeouts timeouts = node.timeouts();
    wake = network_.has_closed_links() ? now : std::clamp(wake, now, now + timeouts.heartbeat);
    watchdog.Expect(wake, timeouts);
    if (!exit_) loop_.RunOnce(wake, [&] { watchdog.Expect(Now(), timeouts); });
  }
  ending_.request_stop();
  network_.set_node(nullptr);
  for (const Time deadline = Now() + kTimeToFlush; !network_.flushed() && Now() < deadline;) {
    loop_.RunOnce(deadline);
  }
  return *exit_;
}

void Host::SetTrainers(std::vector<pb::Pulse::Trainer> trainers) {
  trainers_ = std::move(trainers);
  urgent_ = true;
}

double Host::UnixSeconds() const {
  const auto now = std::chrono::floor<std::chrono::microseconds>(std::chrono::system_clock::now());
  return std::chrono::duration<double>(now.time_since_epoch()).count();
}

LinkId Host::Connect(const pb::Endpoints& peer, pb::Transport transport) {
  return network_.Connect(peer, transport);
}

void Host::Send(LinkId link, const pb::Message& message, Slice payload) {
  network_.Send(link, message, std::move(payload));
}

Slice Host::Allocate(size_t bytes, Sharing sharing) {
  return sharing == Sharing::kShared ? AllocateShared(bytes) : AllocatePrivate(bytes);
}

uint64_t Host::loop_bytes() const { return kLoopBytes; }

void Host::Log(Severity severity, std::string_view text) {
  PlaceLog(meter_.tracer().job(), meter_.step());
  (severity == Severity::kWarning ? LogWarning : LogInfo)(text);
}

std::string Host::Advertised(uint16_t port) const {
  const bool wildcard = options_.host == "0.0.0.0" || options_.host == "::";
  const std::string host = !options_.advertise.empty() ? options_.advertise
                           : wildcard                  ? Hostname()
                                                       : options_.host;
  return Address{host, port}.ToString();
}

Time Host::MaybePostStatus(const Node& node) {
  const bool urgent = std::exchange(urgent_, false) || exit_;
  if (!urgent && Now() < next_post_) return next_post_;
  next_post_ = Now() + kStatusInterval;

  pb::Pulse pulse;
  pb::Status& status = *pulse.mutable_status();
  status.set_role(identity_.role);
  status.set_index(identity_.index);
  *status.mutable_endpoints() = identity_.endpoints;
  node.Describe(status);
  pulse.mutable_trainers()->Assign(trainers_.begin(), trainers_.end());
  pb::Readings readings;
  if (meter_.enabled()) {
    meter_.Describe(readings);
    node.Measure(readings);
  }
  PlaceLog(meter_.tracer().job(), meter_.step());
  board_.Post(std::move(pulse), std::move(readings),
              urgent || identity_.role == pb::ROLE_COORDINATOR);
  return kNever;
}

absl::StatusOr<pb::Endpoints> CoordinatorEndpoints(const std::string& address) {
  ASSIGN_OR_RETURN(const Address parsed, Address::Parse(address));
  pb::Endpoints endpoints;
  endpoints.set_grpc(parsed.ToString());
  return endpoints;
}

}  // namespace paceline
