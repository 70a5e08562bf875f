#include "operator/control/prober.h"

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>
#include <grpcpp/completion_queue.h>

#include <ranges>
#include <utility>

#include "core/base/utf8.h"
#include "core/runtime/identity.h"
#include "core/spec/json.h"
#include "io/rpc/rpc.h"
#include "io/tls/authority.h"
#include "operator/kube/client.h"
#include "proto/services.grpc.pb.h"

namespace paceline::kube {
namespace {

constexpr Duration kProbeTick = std::chrono::milliseconds(100);
constexpr Duration kProbeInterval = std::chrono::seconds(1);
constexpr Duration kProbeTimeout = std::chrono::seconds(3);
constexpr Duration kSilence = std::chrono::seconds(5);
constexpr int kMaxWarnings = 3;
constexpr int kMaxFrozen = 256;
constexpr int kMaxQuarantines = 256;
constexpr size_t kMaxTextBytes = 1024;

// Only what the job's status shows, so that a changing rate is no news.
pb::Status Gist(const pb::Status& status) {
  pb::Status gist;
  gist.set_state(Abridge(status.state(), kMaxTextBytes));
  gist.set_strategy(Abridge(status.strategy(), kMaxTextBytes));
  gist.set_waiting(Abridge(status.waiting(), kMaxTextBytes));
  for (int i = std::max(status.warnings_size() - kMaxWarnings, 0); i < status.warnings_size();
       ++i) {
    gist.add_warnings(Abridge(status.warnings(i), kMaxTextBytes));
  }
  for (int i = 0; i < std::min(status.frozen_size(), kMaxFrozen); ++i) {
    gist.add_frozen(Abridge(status.frozen(i), kMaxTextBytes));
  }
  for (const pb::Quarantine& each : status.quarantines() | std::views::take(kMaxQuarantines)) {
    pb::Quarantine& kept = *gist.add_quarantines();
    kept = each;
    kept.set_node(Abridge(each.node(), kMaxTextBytes));
  }
  gist.set_step(status.step());
  if (status.has_steps()) gist.set_steps(status.steps());
  if (status.has_loss()) gist.set_loss(status.loss());
  if (status.has_checkpoint_step()) gist.set_checkpoint_step(status.checkpoint_step());
  for (const pb::Role role : {pb::ROLE_COORDINATOR, pb::ROLE_PS, pb::ROLE_WORKER}) {
    const auto need = status.memory_needs().find(std::string(RoleName(role)));
    if (need != status.memory_needs().end()) gist.mutable_memory_needs()->insert(*need);
  }
  return gist;
}

}  // namespace

struct Prober::Target {
  Pod pod;
  TlsKeys keys;
  std::unique_ptr<pb::Process::Stub> stub;
  Time next_call{};  // kNever during one.
  Time heard_at = Now();
  Hearing hearing;
};

struct Prober::Call {
  std::shared_ptr<Target> target;
  grpc::ClientContext context;
  std::unique_ptr<grpc::ClientAsyncResponseReader<pb::Status>> reader;
  pb::Status answer;
  grpc::Status outcome;
};

void Prober::Run(const std::stop_token& stop) {
  grpc::CompletionQueue queue;
  std::map<void*, std::unique_ptr<Call>> calls;
  const auto ask = [&](const std::shared_ptr<Target>& target) {
    if (!target->stub) {
      const TlsKeys* keys = target->keys.authority.empty() ? nullptr : &target->keys;
      target->stub =
          pb::Process::NewStub(OpenChannel(Address{target->pod.ip, kGrpcPort}.ToString(), keys));
    }
    target->next_call = kNever;
    auto call = std::make_unique<Call>();
    call->target = target;
    call->context.AddMetadata("authorization", Token(target->pod.job_uid).Header());
    call->context.set_deadline(std::chrono::system_clock::now() + kProbeTimeout);
    call->reader = target->stub->AsyncGetStatus(&call->context, {}, &queue);
    call->reader->Finish(&call->answer, &call->outcome, call.get());
    calls.emplace(call.get(), std::move(call));
  };

  void* tag = nullptr;
  bool ok = false;
  while (!stop.stop_requested()) {
    std::unique_lock lock(mutex_);
    for (const auto& [key, target] : targets_) {
      if (target->next_call <= Now()) ask(target);
    }
    lock.unlock();
    const auto until = std::chrono::system_clock::now() + kProbeTick;
    while (queue.AsyncNext(&tag, &ok, until) == grpc::CompletionQueue::GOT_EVENT) {
      OnAnswer(*calls.extract(tag).mapped());
    }
  }
  for (const auto& [unused, call] : calls) call->context.TryCancel();
  queue.Shutdown();
  while (queue.Next(&tag, &ok)) calls.erase(tag);
}

Hearing Prober::Follow(const JobKey& key, const Pod* coordinator, const std::string& authority) {
  const std::scoped_lock lock(mutex_);
  if (coordinator == nullptr) {
    targets_.erase(key);
    return {};
  }
  std::shared_ptr<Target>& target = targets_[key];
  if (!target || target->pod.uid != coordinator->uid) {
    target = std::make_shared<Target>();
    target->pod = *coordinator;
    target->keys = {.authority = authority, .server_name = kJobServerName};
  }
  return target->hearing;
}

void Prober::OnAnswer(Call& call) {
  Target& target = *call.target;
  std::unique_lock lock(mutex_);
  target.next_call = Now() + kProbeInterval;
  Hearing& hearing = target.hearing;
  if (call.outcome.ok()) {
    target.heard_at = Now();
    pb::Status gist = Gist(call.answer);
    if (hearing.status && ToJson(*hearing.status) == ToJson(gist)) return;
    hearing = {.status = std::move(gist)};
  } else {
    target.stub.reset();  // Its channel would wait ever longer to connect again.
    if (hearing.silent || Now() - target.heard_at < kSilence) return;
    hearing = {.silent = true};
  }
  lock.unlock();
  on_news_(target.pod.key);
}

}  // namespace paceline::kube
