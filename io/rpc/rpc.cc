#include "io/rpc/rpc.h"

#include <fmt/core.h>
#include <grpc/support/log.h>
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
#include "io/log.h"
#include "io/posix/listener.h"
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

// A failed handshake is in its call's status too, and gRPC would log it at every redial.
void LogForGrpc(gpr_log_func_args* entry) {
  if (std::string_view(entry->message).starts_with("Handshake failed")) return;
  LogWarning(fmt::format("gRPC: {}", entry->message));
}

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
    gpr_set_log_function(LogForGrpc);
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  });
}

class ClientStream final : public GrpcStream {
 public:
  ClientStream(const std::string& address, const Encryption& encryption, const Token& token,
               grpc::CompletionQueue& queue)
      : keys_(encryption.keys()), stub_(OpenChannel(address, encryption)) {
    context_.AddMetadata("authorization", token.Header());
    call_ = stub_.PrepareCall(&context_, fmt::format("/{}/Open", pb::Links::service_full_name()),
                              &queue);
  }

  void Start(Completion done) override { call_->StartCall(Tag(std::move(done))); }
  void Read(void* tag) override { call_->Read(&incoming, tag); }
  void Write(const grpc::ByteBuffer& bytes, void* tag) override { call_->Write(bytes, tag); }
  void Finish(std::function<void(const absl::Status&)> done) override {
    call_->Finish(&status_, Tag([this, done = std::move(done)](bool) {
      done(status_.ok() ? absl::CancelledError() : ErrorOf(status_, keys_));
    }));
  }
  void Cancel() override { context_.TryCancel(); }

 private:
  const TlsKeys& keys_;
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

// One port for gRPC with and without TLS. It has a thread of its own, so that a process whose event
// loop is held up can still be asked why.
class Port {
 public:
  Port(Fd socket, const Encryption& encryption, grpc::ServerBuilder& builder)
      : number_(PortOf(socket)),
        encryption_(encryption),
        plain_(AddAcceptor(builder, grpc::InsecureServerCredentials())),
        tls_(AddAcceptor(builder, Credentials(encryption.keys()))),
        listener_(loop_, std::move(socket), std::bind_front(&Port::OnCaller, this)) {}

  // Between these two, the server must be running.
  void Open() {
    thread_ = std::jthread([this](const std::stop_token& stop) {
      const std::stop_callback wake(stop, [this] { mailbox_.Post([] {}); });
      while (!stop.stop_requested()) loop_.RunOnce(listener_.Tidy());
    });
  }
  void Close() { thread_ = {}; }

  [[nodiscard]] uint16_t number() const { return number_; }

 private:
  using Acceptor = grpc::experimental::ExternalConnectionAcceptor;

  static std::shared_ptr<grpc::ServerCredentials> Credentials(const TlsKeys& keys) {
    grpc::SslServerCredentialsOptions options;
    options.pem_key_cert_pairs.push_back({keys.key, keys.certificate});
    return grpc::SslServerCredentials(options);
  }

  static std::unique_ptr<Acceptor> AddAcceptor(
      grpc::ServerBuilder& builder, std::shared_ptr<grpc::ServerCredentials> credentials) {
    return builder.experimental().AddExternalConnectionAcceptor(
        grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD,
        std::move(credentials));
  }

  void OnCaller(Listener::Caller caller) {
    if (!caller.tls && !encryption_.AdmitsPlain(PeerIsOnLoopback(caller.socket))) return;
    SendAtOnce(caller.socket);
    Acceptor::NewConnectionParameters connection;
    connection.fd = caller.socket.release();
    (caller.tls ? tls_ : plain_)->HandleNewConnection(&connection);
  }

  uint16_t number_;
  const Encryption& encryption_;
  std::unique_ptr<Acceptor> plain_;
  std::unique_ptr<Acceptor> tls_;
  EventLoop loop_;
  Mailbox mailbox_{loop_};
  Listener listener_;
  std::jthread thread_;
};

class RpcServer final : public Rpc {
 public:
  RpcServer(EventLoop& loop, Token token, const Encryption& encryption, Fd socket, Options options)
      : token_(std::move(token)),
        encryption_(encryption),
        options_(std::move(options)),
        mailbox_(loop) {
    grpc::ServerBuilder builder;
    for (const auto& [name, value] : kTuning) builder.AddChannelArgument(name, value);
    builder.SetResourceQuota(grpc::ResourceQuota().SetMaxThreads(kMaxServerThreads));
    port_ = std::make_unique<Port>(std::move(socket), encryption, builder);
    builder.RegisterService(&links_);
    for (grpc::Service* service : options_.services) builder.RegisterService(service);
    queue_ = builder.AddCompletionQueue();
    server_ = builder.BuildAndStart();
    poller_ = std::thread([this] { Poll(); });
    if (!server_) return;
    Accept();
    port_->Open();
  }

  ~RpcServer() override {
    port_->Close();
    if (server_) server_->Shutdown(std::chrono::system_clock::now() + kShutdownGrace);
    queue_->Shutdown();
    poller_.join();
  }

  [[nodiscard]] uint16_t port() const override { return server_ ? port_->number() : 0; }

  LinkMaker Dial(const std::string& address) override {
    return MakerFor(std::make_shared<ClientStream>(address, encryption_, token_, *queue_));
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
  const Encryption& encryption_;
  Options options_;
  pb::Links::WithRawMethod_Open<pb::Links::Service> links_;
  std::unique_ptr<Port> port_;
  std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  std::unique_ptr<grpc::Server> server_;
  Mailbox mailbox_;  // What is left in it holds calls, which must go before their server.
  std::thread poller_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Rpc>> Rpc::Start(EventLoop& loop, Token token,
                                                const Encryption& encryption, Options options) {
  InitializeGrpc();
  absl::StatusOr<Fd> socket = ListenTcp(options.address, options.reuse_port);
  if (!socket.ok()) {
    return absl::UnavailableError("cannot serve gRPC: " + std::string(socket.status().message()));
  }
  auto server = std::make_unique<RpcServer>(loop, std::move(token), encryption, *std::move(socket),
                                            std::move(options));
  if (server->port() == 0) return absl::InvalidArgumentError("gRPC cannot use that certificate");
  return server;
}

std::shared_ptr<grpc::Channel> OpenChannel(const std::string& address, const TlsKeys* keys) {
  InitializeGrpc();
  grpc::ChannelArguments arguments;
  for (const auto& [name, value] : kTuning) arguments.SetInt(name, value);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1);
  if (keys != nullptr && !keys->server_name.empty()) {
    arguments.SetSslTargetNameOverride(keys->server_name);
  }
  // The scheme keeps a host that is called "unix" or "xds" a host.
  return grpc::CreateCustomChannel("dns:///" + address,
                                   keys != nullptr
                                       ? grpc::SslCredentials({.pem_root_certs = keys->authority})
                                       : grpc::InsecureChannelCredentials(),
                                   arguments);
}

std::shared_ptr<grpc::Channel> OpenChannel(const std::string& address,
                                           const Encryption& encryption) {
  return OpenChannel(address,
                     encryption.KeysToDial(Address::Parse(address).value_or(Address()).host));
}

absl::Status ErrorOf(const grpc::Status& status, const TlsKeys& keys) {
  std::string message = status.error_message();
  if (message.find("Ssl handshake failed") != std::string::npos) {
    message = fmt::format("TLS failed. {}", AdviceOnHandshake(keys));
  }
  return {static_cast<absl::StatusCode>(status.error_code()), message};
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
