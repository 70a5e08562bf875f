// Leader election by a Lease, which is claimed and renewed by compare-and-swap.
//
// Clocks need not agree. A candidate takes a lease that it has itself seen unchanged for the whole
// term, and a leader that cannot renew stands down well before that.
#pragma once

#include <atomic>
#include <functional>
#include <stop_token>
#include <string>

#include "operator/kube/client.h"

namespace paceline::kube {

class Election {
 public:
  struct Options {
    std::string ns;
    std::string name;
    std::string identity;
    std::chrono::seconds term{10};
  };

  // Give it a client of its own, whose calls no others delay or stop.
  Election(Client& client, Options options) : client_(client), options_(std::move(options)) {}

  // Campaigns until stopped. Calls `on_elected` whenever leading() turns true.
  void Run(const std::stop_token& stop, const std::function<void()>& on_elected);
  // After Run(), and once the leader's work has ended: lets another take over at once.
  void Resign();

  // Any thread may ask.
  [[nodiscard]] bool leading() const { return Now() < lead_until_.load(); }

 private:
  absl::Status Campaign();

  Client& client_;
  Options options_;
  Json lease_;
  Time seen_since_{};
  std::atomic<Time> lead_until_{};
};

}  // namespace paceline::kube
