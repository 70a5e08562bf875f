// The real world for a node: one event loop, a thread for background tasks, the network, tensor
// memory, and the servers that every role has. Make it before any thread starts. Only Post() is for
// other threads.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "core/runtime/identity.h"
#include "core/runtime/meter.h"
#include "core/runtime/node.h"
#include "io/http/server.h"
#include "io/link/network.h"
#include "io/posix/task_thread.h"
#include "io/posix/transfer_threads.h"
#include "io/s3/pages.h"
#include "services/host/metrics.h"
#include "services/host/status_board.h"
#include "services/options.h"

namespace paceline {

class Host final : public Environment {
 public:
  // What a role serves beyond the usual.
  struct Extras {
    std::vector<HttpServer::Route> routes;
    std::vector<std::shared_ptr<grpc::Service>> services;
    ReadGpuMemory gpu_memory;
  };

  static absl::StatusOr<std::unique_ptr<Host>> Create(pb::Role role, uint32_t index,
                                                      HostOptions options);

  // For a process that will not listen, and so needs no token from anybody.
  static std::unique_ptr<Host> CreateAlone(pb::Role role);

  absl::Status Listen(Extras extras = {});
  // Drives the node until it exits. A member's `coordinator` gets heartbeats while its loop is
  // late.
  ExitStatus Run(Node& node, const pb::Endpoints& coordinator = {});

  void Post(std::function<void()> work) { mailbox_.Post(std::move(work)); }
  // Tells the supervisor which trainers are alive.
  void SetTrainers(std::vector<pb::Pulse::Trainer> trainers);

  [[nodiscard]] const Identity& identity() const { return identity_; }
  // Any thread may read it.
  [[nodiscard]] const StatusBoard& board() const { return board_; }
  [[nodiscard]] const Token& token() const { return token_; }
  EventLoop& loop() { return loop_; }
  Network& network() { return network_; }

  [[nodiscard]] Time Now() const override { return EventLoop::Now(); }
  [[nodiscard]] double UnixSeconds() const override;
  LinkId Connect(const pb::Endpoints& peer, pb::Transport transport) override;
  void Send(LinkId link, const pb::Message& message, Slice payload) override;
  [[nodiscard]] bool SharesMemory(LinkId link) const override {
    return network_.SharesMemory(link);
  }
  void Close(LinkId link) override { network_.Close(link); }
  Slice Allocate(size_t bytes, Sharing sharing) override;
  std::unique_ptr<BackgroundTask> Submit(std::function<void()> work) override {
    return tasks_.Submit(std::move(work));
  }
  [[nodiscard]] uint64_t loop_bytes() const override;
  [[nodiscard]] uint64_t work_bytes() const override { return tasks_.work_bytes(); }
  void SubmitTransfer(std::function<void()> work) override { transfers_.Submit(std::move(work)); }
  SharedFiles& shared_files() override { return shared_files_; }
  void Log(Severity severity, std::string_view text) override;
  Meter& meter() override { return meter_; }
  void Exit(ExitStatus status) override { exit_ = status; }

 private:
  Host(pb::Role role, uint32_t index, HostOptions options, Token token, TlsKeys keys);

  [[nodiscard]] std::string Advertised(uint16_t port) const;
  // Returns when to call again.
  Time MaybePostStatus(const Node& node);

  HostOptions options_;
  Identity identity_;
  Token token_;
  Encryption encryption_;

  Meter meter_;  // Before the links, which hold it.
  EventLoop loop_;
  TerminationSignals signals_;
  Mailbox mailbox_;
  TaskThread tasks_;
  std::stop_source ending_;
  s3::BucketFiles shared_files_{ending_.get_token()};
  TransferThreads transfers_;
  bool terminating_ = false;
  std::optional<ExitStatus> exit_;

  StatusBoard board_;
  std::vector<pb::Pulse::Trainer> trainers_;
  bool urgent_ = true;
  Time next_post_{};

  std::vector<std::shared_ptr<grpc::Service>> services_;
  Network network_;
  std::unique_ptr<HttpServer> http_;
};

// Checks the form of a --coordinator flag.
absl::StatusOr<pb::Endpoints> CoordinatorEndpoints(const std::string& address);

}  // namespace paceline
