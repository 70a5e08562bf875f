#include "io/rpc/rpc.h"

#include <fmt/core.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/health_check_service_interface.h>
#include <malloc.h>

#include <array>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

#include "absl/synchronization/mutex.h"
#include "io/rpc/stream_link.h"
#include "proto/services.grpc.pb.h"

namespace paceline {
namespace {

// For both ends. gRPC's defaults are made for small calls, and for networks that never go silent.
constexpr std::array<std::pair<const char*, int>, 11> kTuning = {{
    {GRPC_ARG_HTTP2_MAX_FRAME_SIZE, 4 << 20},
    {GRPC_ARG_HTTP2_BDP_PROBE, 0},
    {GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, 8 << 20},
    {GRPC_ARG_TCP_MAX_READ_CHUNK_SIZE, 1 << 20},
    {GRPC_ARG_KEEPALIVE_TIME_MS, 5'000},
    {GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 10'000},
    {GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0},
    {GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 1'000},
    {GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, 3'000},  // It is the time allowed for connecting, too.
    {GRPC_ARG_ENABLE_RETRIES, 0},
    {GRPC_ARG_ENABLE_HTTP_PROXY, 0},
}};
constexpr int kMaxServerThreads = 16;

void InitializeGrpc() {
  static std::once_flag once;
  std::call_once(once, [] {
    // Debian's Abseil would otherwise walk the stack at every lock.
    absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
    // gRPC receives into malloc's memory, which glibc would hand back to the kernel at every step.
    mallopt(M_MMAP_THRESHOLD, 8 << 20);
    mallopt(M_TRIM_THRESHOLD, 48 << 20);
    // Never undone, since shutting down with the last channel blocks, and races with exit().
    grpc_init();
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  });
}

class ClientStream final : public GrpcStream {
 public:
  ClientStream(const std::string& address, const Tls& tls, const Token& token,
               grpc::CompletionQueue& queue)
      : stub_(OpenChannel(address, tls)) {
    context_.AddMetadata("authorization", token.Header());
    call_ = stub_.PrepareCall(&context_, fmt::format("/{}/Open", pb::Links::service_full_name()),
                              &queue);
  }

  void Start(Completion done) override { call_->StartCall(Tag(std::move(done))); }
  void Read(void* tag) override { call_->Read(&incoming, tag); }
  void Write(const grpc::ByteBuffer& bytes, void* tag) override { call_->Write(bytes, tag); }
  void Finish(std::function<void(const absl::Status&)> done) override {
    call_->Finish(&status_, Tag([this, done = std::move(done)](bool) {
      const auto code = static_cast<absl::StatusCode>(status_.error_code());
      done({status_.ok() ? absl::StatusCode::kCancelled : code, status_.error_message()});
    }));
  }
  void Cancel() override { context_.TryCancel(); }

 private:
  grpc::GenericStub stub_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> call_;
  grpc::Status status_;
};

class ServerStream final : public GrpcStream {
 public:
  void Start(Completion done) override { call.SendInitialMetadata(Tag(std::move(done))); }
  void Read(void* tag) override { call.Read(&incoming, tag); }
  void Write(const grpc::ByteBuffer& bytes, void* tag) override { call.Write(bytes, tag); }
  void Finish(std::function<void(const absl::Status&)> done) override {
    done(absl::CancelledError("the peer closed the stream"));
  }
  void Cancel() override { context.TryCancel(); }

  grpc::ServerContext context;
  grpc::ServerAsyncReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer> call{&context};
};

Rpc::LinkMaker MakerFor(std::shared_ptr<GrpcStream> stream) {
  return [stream = std::move(stream)](Link::Owner& owner, LinkId id) {
    return std::make_unique<StreamLink>(owner, id, stream);
  };
}

std::shared_ptr<grpc::ServerCredentials> ServerCredentials(const Tls& tls) {
  if (!tls.enabled()) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options;
  options.pem_key_cert_pairs.push_back({tls.key, tls.certificate});
  return grpc::SslServerCredentials(options);
}

class RpcServer final : public Rpc {
 public:
  RpcServer(EventLoop& loop, Token token, Options options)
      : token_(std::move(token)), options_(std::move(options)), mailbox_(loop) {
    grpc::ServerBuilder builder;
    for (const auto& [name, value] : kTuning) builder.AddChannelArgument(name, value);
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, options_.reuse_port ? 1 : 0);
    builder.SetResourceQuota(grpc::ResourceQuota().SetMaxThreads(kMaxServerThreads));
    builder.AddListeningPort(options_.address.ToString(), ServerCredentials(options_.tls), &port_);
    builder.RegisterService(&links_);
    for (grpc::Service* service : options_.services) builder.RegisterService(service);
    queue_ = builder.AddCompletionQueue();
    server_ = builder.BuildAndStart();
    poller_ = std::thread([this] { Poll(); });
    if (server_) Accept();
  }

  ~RpcServer() override {
    if (server_) server_->Shutdown(std::chrono::system_clock::now() + kShutdownGrace);
    queue_->Shutdown();
    poller_.join();
  }

  [[nodiscard]] uint16_t port() const override { return server_ ? port_ : 0; }

  LinkMaker Dial(const std::string& address) override {
    return MakerFor(std::make_shared<ClientStream>(address, options_.tls, token_, *queue_));
  }

 private:
  // For the reply to the very call that ended the process.
  static constexpr auto kShutdownGrace = std::chrono::milliseconds(20);

  void Poll() {
    void* tag = nullptr;
    for (bool ok = false; queue_->Next(&tag, &ok);) {
      mailbox_.Post(
          [ok, done = std::shared_ptr<Completion>(static_cast<Completion*>(tag))] { (*done)(ok); });
    }
  }

  void Accept() {
    const auto stream = std::make_shared<ServerStream>();
    links_.RequestOpen(&stream->context, &stream->call, queue_.get(), queue_.get(),
                       Tag([this, stream](bool ok) {
                         if (!ok) return;
                         Accept();
                         const grpc::Status allowed = Authenticate(stream->context, token_);
                         if (allowed.ok()) return options_.on_link(MakerFor(stream));
                         stream->call.Finish(allowed, Tag([stream](bool) {}));
                       }));
  }

  Token token_;
  Options options_;
  pb::Links::WithRawMethod_Open<pb::Links::Service> links_;
  int port_ = 0;
  std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  std::unique_ptr<grpc::Server> server_;
  Mailbox mailbox_;  // What is left in it holds calls, which must go before their server.
  std::thread poller_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Rpc>> Rpc::Start(EventLoop& loop, Token token, Options options) {
  InitializeGrpc();
  const std::string failure =
      fmt::format("cannot serve gRPC on {}: the port is taken, the address is not this host's{}",
                  options.address.ToString(),
                  options.tls.enabled() ? ", or the key does not fit the certificate" : "");
  auto server = std::make_unique<RpcServer>(loop, std::move(token), std::move(options));
  if (server->port() == 0) return absl::UnavailableError(failure);
  return server;
}

std::shared_ptr<grpc::Channel> OpenChannel(const std::string& address, const Tls& tls) {
  InitializeGrpc();
  grpc::ChannelArguments arguments;
  for (const auto& [name, value] : kTuning) arguments.SetInt(name, value);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1);
  // The scheme keeps a host that is called "unix" or "xds" a host.
  return grpc::CreateCustomChannel("dns:///" + address,
                                   tls.enabled()
                                       ? grpc::SslCredentials({.pem_root_certs = tls.authority})
                                       : grpc::InsecureChannelCredentials(),
                                   arguments);
}

grpc::Status Authenticate(const grpc::ServerContext& context, const Token& token) {
  const auto header = context.client_metadata().find("authorization");
  if (header != context.client_metadata().end() &&
      token.Authorizes({header->second.data(), header->second.size()})) {
    return grpc::Status::OK;
  }
  return {grpc::StatusCode::UNAUTHENTICATED, "the token is not this job's"};
}

}  // namespace paceline
