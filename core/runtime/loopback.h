// An Environment in which a node can also dial itself, by giving no endpoints. Such a link costs no
// system call and no copy, and lets a holder treat itself like any other.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <utility>

#include "core/runtime/node.h"

namespace paceline {

class Loopback final : public Environment {
 public:
  explicit Loopback(Environment& outer) : outer_(outer) {}

  // Hands the node what it has sent itself, and returns whether there was any.
  bool Deliver(Node& node);

  LinkId Connect(const pb::Endpoints& peer, pb::Transport transport) override;
  void Send(LinkId link, const pb::Message& message, Slice payload) override;
  [[nodiscard]] bool SharesMemory(LinkId link) const override;
  void Close(LinkId link) override;

  [[nodiscard]] Time Now() const override { return outer_.Now(); }
  [[nodiscard]] double UnixSeconds() const override { return outer_.UnixSeconds(); }
  Slice Allocate(size_t bytes, Sharing sharing) override { return outer_.Allocate(bytes, sharing); }
  std::unique_ptr<BackgroundTask> Submit(std::function<void()> work) override {
    return outer_.Submit(std::move(work));
  }
  [[nodiscard]] uint64_t loop_bytes() const override { return outer_.loop_bytes(); }
  [[nodiscard]] uint64_t work_bytes() const override { return outer_.work_bytes(); }
  void SubmitTransfer(std::function<void()> work) override {
    outer_.SubmitTransfer(std::move(work));
  }
  SharedFiles& shared_files() override { return outer_.shared_files(); }
  void Log(Severity severity, std::string_view text) override { outer_.Log(severity, text); }
  Meter& meter() override { return outer_.meter(); }
  void Exit(ExitStatus status) override { outer_.Exit(status); }

 private:
  struct Event {
    LinkId link;
    std::optional<pb::Message> message;  // None for the link's end.
    Slice payload;
  };

  Environment& outer_;
  uint64_t links_ = 0;
  std::set<LinkId> open_;
  std::deque<Event> events_;
};

}  // namespace paceline
