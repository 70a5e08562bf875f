// Decides what goes wrong in a run, and when.
//
// Faults wait for messages rather than for times, so that the brief phases (starting, taking a
// checkpoint, recovering, finishing) are hit as often as the long ones, and one fault often brings
// others, at once or during the recovery from it. Each run has only some kinds of fault, since a
// kill would wipe out the delicate states that the others build.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "sim/cluster.h"

namespace paceline::sim {

class Nemesis final : public Observer {
 public:
  Nemesis(World& world, const Reference& reference, Cluster& cluster, Network& network, Disk& disk,
          Trainers& trainers);

  void OnSend(Process& from, const pb::Message& message, const Slice& payload) override;
  void OnReceive(Process& at, const pb::Message& message, const Slice& payload) override;

  // When the last fault is over.
  [[nodiscard]] static Time Calm();

 private:
  struct Fault {
    std::string_view name;
    // Returns false if there was no opportunity.
    bool (*strike)(Nemesis&, Process& victim);
  };
  struct Trap {
    pb::Message::BodyCase bait = pb::Message::BODY_NOT_SET;
    uint64_t countdown = 0;
  };

  static std::span<const Fault> Faults();
  void SetTrap(bool soon);
  void Spring(Process& near, const pb::Message& message);
  void Strike(Process& near);
  Process* PickVictim(Process& near);
  Time Until();
  void KillOnceAwaited(Process& worker);
  void LosePower(uint32_t host);
  bool CrashAtDisk(bool loses_power);

  World& world_;
  Random& random_;
  const Reference& reference_;
  Cluster& cluster_;
  Network& network_;
  Disk& disk_;
  Trainers& trainers_;
  std::vector<const Fault*> repertoire_;
  std::vector<Trap> traps_;
};

}  // namespace paceline::sim
