#include "sim/process.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "core/runtime/work.h"
#include "sim/network.h"

namespace paceline::sim {
namespace {

constexpr uint32_t kMaxSpins = 100;
constexpr size_t kMaxTracedBytes = 600;

class SharedBuffer final : public Buffer {
 public:
  explicit SharedBuffer(size_t size) : memory_(HeapSlice(size)) {}
  [[nodiscard]] std::span<std::byte> bytes() const override { return memory_.bytes(); }

 private:
  Slice memory_;
};

}  // namespace

bool IsShared(const Slice& slice) {
  return dynamic_cast<const SharedBuffer*>(slice.buffer()) != nullptr;
}

Process::Process(World& world, Network& network, SharedFiles& shared_files, Identity identity,
                 uint32_t host, ExitHandler on_exit)
    : world_(world),
      network_(network),
      shared_files_(shared_files),
      identity_(std::move(identity)),
      host_(host),
      name_(fmt::format("{}/{:04x}", ProcessName(identity_.role, identity_.index),
                        identity_.instance & 0xffff)),
      on_exit_(std::move(on_exit)) {
  world_.Trace("{} starts on host {}", name_, host_);
}

Process::~Process() {
  alive_ = false;
  ports_.clear();
  node_.reset();
}

void Process::Run(std::unique_ptr<Node> node) {
  node_ = std::move(node);
  Wake();
}

void Process::Post(std::function<void()> event) {
  if (!alive_) return;
  mailbox_.push_back(std::move(event));
  Wake();
}

Slice Process::Place(LinkId link, const pb::Message& message, size_t bytes) {
  Enter();
  Slice place = node_->Place(link, message, bytes);
  Leave();
  return place;
}

void Process::Deliver(LinkId link, const pb::Message& message, Slice payload) {
  Trace("gets", link, message, payload);
  for (Observer* observer : world_.observers()) observer->OnReceive(*this, message, payload);
  Enter();
  if (alive_) node_->OnMessage(link, message, std::move(payload));
  Leave();
}

void Process::Lose(LinkId link) {
  Detach(link);
  Enter();
  node_->OnClosed(link);
  Leave();
}

LinkId Process::Attach(Port& port) {
  const LinkId link{++links_};
  ports_[link] = &port;
  return link;
}

void Process::Kill(Duration notice) {
  if (!alive_) return;
  world_.Trace("{} is killed", name_);
  Die(std::nullopt);
  for (const auto& [link, port] : std::exchange(ports_, {})) port->Abort(notice);
}

void Process::Terminate() {
  world_.Trace("{} is sent SIGTERM", name_);
  Post([this] { node_->OnTerminate(); });
}

void Process::FreezeUntil(Time time) {
  world_.Trace("{} freezes until {:.6f}", name_, ToSeconds(time.time_since_epoch()));
  frozen_until_ = std::max(frozen_until_, time);
}

void Process::HoldLoopUntil(Time time) {
  world_.Trace("{}'s loop is held until {:.6f}", name_, ToSeconds(time.time_since_epoch()));
  held_until_ = std::max(held_until_, time);
  if (!send_heartbeat_ || std::exchange(vouching_, true)) return;
  world_.After(Timeouts().probe / 2, [this] { Vouch(); });
}

double Process::UnixSeconds() const { return 1.7e9 + ToSeconds(Now().time_since_epoch()); }

LinkId Process::Connect(const pb::Endpoints& peer, pb::Transport transport) {
  return alive_ ? network_.Connect(*this, peer.grpc(), transport) : LinkId{++links_};
}

void Process::Send(LinkId link, const pb::Message& message, Slice payload) {
  if (!ports_.contains(link)) return;
  Leave();
  Trace("sends", link, message, payload);
  for (Observer* observer : world_.observers()) observer->OnSend(*this, message, payload);
  // An observer may have struck in between.
  if (const auto port = ports_.find(link); port != ports_.end()) {
    port->second->Send(message, std::move(payload));
  }
  Enter();
}

bool Process::SharesMemory(LinkId link) const {
  const auto port = ports_.find(link);
  return port != ports_.end() && port->second->shares_memory();
}

void Process::Close(LinkId link) {
  if (const auto port = ports_.extract(link)) port.mapped()->Close();
}

Slice Process::Allocate(size_t bytes, Sharing sharing) {
  if (sharing == Sharing::kPrivate) return HeapSlice(bytes);
  return Slice(std::make_shared<SharedBuffer>(bytes));
}

void Process::Log(Severity /*severity*/, std::string_view text) {
  if (!alive_) return;
  world_.Trace("{} logs: {}", name_, text);
  gave_up_ = gave_up_ || text.find("without a checkpoint") != std::string_view::npos;
}

void Process::Exit(ExitStatus status) {
  if (!alive_) return;
  world_.Trace("{} exits with {}", name_, int{status});
  Die(status);
  for (const auto& [link, port] : std::exchange(ports_, {})) port->Close();
}

void Process::Wake() {
  if (std::exchange(waking_, true)) return;
  world_.After(world_.random().Lapse(2us, 200us), [this] { Work(); });
}

void Process::Work() {
  if (!alive_) return;
  if (const Time free = std::max(frozen_until_, held_until_); Now() < free) {
    return world_.At(free, [this] { Work(); });
  }
  waking_ = false;
  std::atomic<uint64_t> bytes = 0;
  {
    const ScopedWorkCount counting(bytes);
    RunNode();
  }
  if (!alive_) return;
  if (const Duration took = world_.pace().TimeFor(bytes); took > Timeouts().heartbeat) {
    world_.Fail("{} held its event loop for {:.1f} s with work that grows with the model", name_,
                ToSeconds(took));
  }
  for (Observer* observer : world_.observers()) observer->OnAdvanced(*this);

  spins_ = due_ <= Now() ? spins_ + 1 : 0;
  if (spins_ == kMaxSpins) world_.Fail("{} spins: it keeps asking to advance at once", name_);
  if (!mailbox_.empty()) Wake();
  SetAlarm();
}

void Process::RunNode() {
  size_t events = mailbox_.size();
  if (events > 1 && world_.random().Chance(0.3)) events = world_.random().Between(1, events);
  for (; events > 0 && alive_; --events) {
    const std::function<void()> event = std::move(mailbox_.front());
    mailbox_.pop_front();
    event();
  }
  Enter();
  if (alive_) due_ = node_->Advance();
  Leave();
}

void Process::Vouch() {
  vouching_ = alive_ && Now() < held_until_;
  if (!vouching_) return;
  if (!frozen()) send_heartbeat_();
  world_.After(Timeouts().probe / 2, [this] { Vouch(); });
}

// A node is never advanced without cause, since that would hide one that forgets to ask.
void Process::SetAlarm() {
  if (due_ >= alarm_) return;
  alarm_ = due_;
  world_.At(alarm_, [this, time = alarm_] {
    if (time != alarm_ || !alive_) return;
    alarm_ = kNever;
    due_ <= Now() ? Wake() : SetAlarm();
  });
}

void Process::Enter() {
  for (Observer* observer : world_.observers()) observer->OnEnter(*this);
}

void Process::Leave() {
  for (Observer* observer : world_.observers()) observer->OnLeave(*this);
}

void Process::Die(std::optional<ExitStatus> status) {
  alive_ = false;
  world_.After({}, [this, status] {
    mailbox_.clear();
    node_.reset();
    on_exit_(*this, status);
  });
}

void Process::Trace(std::string_view verb, LinkId link, const pb::Message& message,
                    const Slice& payload) {
  if (!world_.tracing()) return;
  pb::Message brief = message;
  brief.clear_job();
  if (brief.has_plan()) brief.mutable_plan()->clear_spec();
  if (brief.plan().has_declaration()) brief.mutable_plan()->mutable_declaration()->Clear();
  if (brief.has_report()) brief.mutable_report()->clear_endpoints();
  if (brief.has_report()) brief.mutable_report()->clear_declaration();
  for (int i = 0; i < brief.push().results_size(); ++i) {
    brief.mutable_push()->mutable_results(i)->clear_outcome();
  }
  for (int i = 0; i < brief.plan().group().members_size(); ++i) {
    brief.mutable_plan()->mutable_group()->mutable_members(i)->clear_endpoints();
    brief.mutable_plan()->mutable_group()->mutable_members(i)->clear_instance();
  }
  if (brief.vote().has_ready()) brief.mutable_vote()->mutable_ready()->clear_squares();
  world_.Trace("{} {} on link {}: {}{}", name_, verb, static_cast<uint64_t>(link),
               brief.ShortDebugString().substr(0, kMaxTracedBytes),
               payload.empty() ? "" : fmt::format(" + {} bytes", payload.size()));
}

}  // namespace paceline::sim
