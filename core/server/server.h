// The parameter server: holds whichever chunks the coordinator's plan gives it, one generation at
// a time. It keeps nothing on disk and never rolls back by itself.
#pragma once

#include <optional>

#include "core/membership/coordinator_link.h"
#include "core/runtime/loopback.h"
#include "core/runtime/node.h"
#include "core/server/holdings.h"

namespace paceline {

class Server final : public Node {
 public:
  Server(Environment& env, Identity identity, const pb::Endpoints& coordinator);

  Slice Place(LinkId link, const pb::Message& message, size_t bytes) override;
  void OnMessage(LinkId link, const pb::Message& message, Slice payload) override;
  void OnClosed(LinkId link) override;
  // Stays until a checkpoint has all steps, or the coordinator gives that up.
  void OnTerminate() override { leaving_ = true; }
  Time Advance() override;
  void Describe(pb::Status& status) const override;
  void Measure(pb::Readings& readings) const override;
  [[nodiscard]] Timeouts timeouts() const override { return coordinator_.timeouts(); }

 private:
  void FollowPlan();
  // As in CoordinatorLink.
  std::optional<ExitStatus> MayLeave(Time& next);

  Loopback env_;
  CoordinatorLink coordinator_;
  std::optional<Holdings> holdings_;
  bool leaving_ = false;
};

}  // namespace paceline
