// Checks the job's files whenever they have changed, and that no message claims more of them than
// would survive a loss of power.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>

#include "sim/disk.h"
#include "sim/reference.h"
#include "sim/trainer.h"

namespace paceline::sim {

class DiskChecker final : public Observer {
 public:
  DiskChecker(World& world, const Job& job, const Reference& reference, Disk& disk);

  void OnSend(Process& from, const pb::Message& message, const Slice& payload) override;
  // Call between events.
  void CheckFiles();
  // For a job whose coordinator has exited with `status`.
  void CheckEnd(ExitStatus status, const Trainers& trainers);

 private:
  void CheckGenerationIsDurable(const Process& from, const pb::Message& message);
  void CheckCheckpointIsDurable(uint64_t step);
  void CheckLedger();
  void CheckCheckpoint(const std::string& path);
  void CheckModel(FileSystem& files, const std::string& digest);
  [[nodiscard]] uint64_t DurableLines() const;

  World& world_;
  const Job& job_;
  const Reference& reference_;
  Disk& disk_;

  uint64_t checked_version_ = 0;
  uint64_t generation_ = 0;
  uint64_t incarnation_ = 0;
  // The ledger's lines for each step that is committed and has not been rolled back. Members of a
  // group may have had different copies of a micro-batch.
  std::map<uint64_t, std::set<std::string>> lines_;
  uint64_t group_ = 0;
  uint64_t cut_generation_ = 0;
  // The steps of the checkpoints that were found right, by a hash of their manifests.
  std::map<uint64_t, uint64_t> checked_;
};

}  // namespace paceline::sim
