#include "core/runtime/dialer.h"

#include <algorithm>
#include <utility>

namespace paceline {
namespace {

constexpr Duration kShortestBackoff = std::chrono::milliseconds(5);
constexpr Duration kLongestBackoff = std::chrono::milliseconds(250);

}  // namespace

Dialer::Dialer(Environment& env, pb::Endpoints peer, pb::Transport transport)
    : env_(env), peer_(std::move(peer)), transport_(transport) {}

Dialer::~Dialer() {
  if (open()) env_.Close(link_);
}

bool Dialer::MaybeDial() {
  if (open() || env_.Now() < next_dial()) return false;
  link_ = env_.Connect(peer_, transport_);
  return true;
}

void Dialer::OnAnswer() {
  answered_ = true;
  backoff_ = {};
}

void Dialer::OnClosed() {
  link_ = LinkId::kNone;
  answered_ = false;
  backoff_ = std::clamp(2 * backoff_, kShortestBackoff, kLongestBackoff);
  next_dial_ = env_.Now() + backoff_;
}

void Dialer::HangUp() {
  env_.Close(link_);
  OnClosed();
}

void Dialer::Send(const pb::Message& message, Slice payload) {
  if (open()) env_.Send(link_, message, std::move(payload));
}

}  // namespace paceline
