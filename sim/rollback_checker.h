// Checks that committed steps are taken again only when some state was really lost: with a process
// that has died or been replaced, with a trainer, or by the disk. A process that is slow, frozen or
// briefly cut off has lost nothing.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "sim/cluster.h"

namespace paceline::sim {

class RollbackChecker final : public Observer {
 public:
  RollbackChecker(World& world, const Job& job, const Reference& reference, Cluster& cluster,
                  const Network& network, const Disk& disk);

  // From now on, no step that has been committed so far may be taken again, whatever is lost.
  void InsistOnSteps() { floor_ = committed_; }
  // From now on, no worker may be left out of a group that has steps to take.
  void InsistOnMembers() { keeps_members_ = true; }
  // Otherwise any mismatch is a false alarm.
  void ExpectMismatches() { expects_mismatches_ = true; }
  [[nodiscard]] uint64_t committed() const { return committed_; }

  void OnSend(Process& from, const pb::Message& message, const Slice& payload) override;
  void OnReceive(Process& at, const pb::Message& message, const Slice& payload) override;
  void OnAdvanced(Process& process) override;

 private:
  struct Member {
    const Process* process = nullptr;
    uint64_t generation = 0;
    pb::Report report;  // The last that it sent.
    Time heard{};       // By any coordinator.
  };

  void OnPlan(uint64_t generation, const pb::Plan& plan);
  void OnGroup(const pb::WorkerGroup& group);
  [[nodiscard]] bool HasServers(const Process& coordinator) const;
  // Whether the coordinator could be expected to go on with what that one holds.
  [[nodiscard]] bool Counts(const Member& holder, const Process& coordinator) const;
  [[nodiscard]] bool HasHolder(const Process& coordinator) const;
  [[nodiscard]] const Member* InPlace(uint64_t instance) const;

  World& world_;
  const Job& job_;
  const Reference& reference_;
  Cluster& cluster_;
  const Network& network_;
  const Disk& disk_;
  std::map<uint64_t, Member> members_;  // By instance.
  uint64_t floor_ = 0;
  bool keeps_members_ = false;
  bool expects_mismatches_ = false;

  // Of the newest generation.
  uint64_t generation_ = 0;
  uint64_t origin_ = 0;
  uint64_t committed_ = 0;  // As far as the coordinator has heard.
  uint64_t staged_ = 0;     // The step before the last stage.
  std::vector<uint64_t> servers_;
  pb::WorkerGroup group_;  // The last that was open.
  bool lost_ = false;
};

}  // namespace paceline::sim
