// Keeps one link to a peer open, dialling again when it closes.
#pragma once

#include "core/runtime/node.h"

namespace paceline {

class Dialer {
 public:
  Dialer(Environment& env, pb::Endpoints peer, pb::Transport transport);
  Dialer(const Dialer&) = delete;
  Dialer& operator=(const Dialer&) = delete;
  ~Dialer();

  // Dials if that is due. True means a new link, whose other end knows nothing yet.
  bool MaybeDial();
  [[nodiscard]] Time next_dial() const { return open() ? kNever : next_dial_; }

  // The peer has said something, so the link works.
  void OnAnswer();
  void OnClosed();
  // Gives up on a peer that has sent something malformed.
  void HangUp();

  // Drops the message if no link is open.
  void Send(const pb::Message& message, Slice payload = {});

  [[nodiscard]] bool Owns(LinkId link) const { return link == link_; }
  // None while it is closed, and never the same twice.
  [[nodiscard]] LinkId link() const { return link_; }
  [[nodiscard]] bool open() const { return link_ != LinkId::kNone; }
  [[nodiscard]] bool answered() const { return answered_; }
  [[nodiscard]] const pb::Endpoints& peer() const { return peer_; }

 private:
  Environment& env_;
  pb::Endpoints peer_;
  pb::Transport transport_;
  LinkId link_ = LinkId::kNone;
  bool answered_ = false;
  Duration backoff_{};
  Time next_dial_{};
};

}  // namespace paceline
